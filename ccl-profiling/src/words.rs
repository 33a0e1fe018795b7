//! Quantities and names as people read them.

/// Three digits and a unit.
pub fn duration(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    match units.into_iter().find(|&(scale, _)| nanoseconds >= 0.9995 * scale) {
        Some((scale, unit)) => format!("{} {unit}", digits(nanoseconds / scale)),
        None => format!("{:.0} ns", nanoseconds.max(0.0)),
    }
}

pub fn seconds(seconds: f64) -> String {
    duration(seconds * 1e9)
}

/// About three digits.
pub fn digits(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - (value * 1.0005).log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

pub fn bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let (value, unit) =
        (bytes as f64 / f64::from(1024u32).powi(power as i32), ["B", "KiB", "MiB", "GiB", "TiB"]);
    let value = if value.fract() == 0.0 { value.to_string() } else { digits(value) };
    format!("{value} {}", unit[power as usize])
}

pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 { "<1%".into() } else { format!("{:.0}%", 100.0 * share) }
}

/// As in "1 call" and "2 calls".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Names come from the job, and must not drive the terminal.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if "\\'\"".contains(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect()
}
