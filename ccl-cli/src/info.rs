//! `ccl info`.

use crate::output;
use anyhow::Result;
use ccl::gpu::{Description, Device};
use ccl::{CpuList, Host, Override, Settings};
use serde_json::{Map, Value, json};
use std::process::ExitCode;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (host, settings) = (Host::detect(), ccl::settings_from_env()?);
    output::print(if arguments.json { as_json(&host, &settings) } else { as_text(&host, &settings) })?;
    Ok(ExitCode::SUCCESS)
}

pub fn cpu_model() -> String {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let cpu = system.iter().flat_map(System::cpus).next();
    let model = cpu.map(|cpu| cpu.brand().trim()).filter(|model| !model.is_empty());
    model.unwrap_or(std::env::consts::ARCH).into()
}

fn gpus() -> ccl::Result<Vec<Description>> {
    (0..Device::count()?).map(|ordinal| Ok(Device::open(ordinal)?.description().clone())).collect()
}

fn gpus_as_text() -> String {
    let describe =
        |gpu: &Description| format!("{}: {} ({} multiprocessors)", gpu.ordinal, gpu.name, gpu.processors);
    match gpus() {
        Ok(gpus) if gpus.is_empty() => "none".into(),
        Ok(gpus) => Vec::from_iter(gpus.iter().map(describe)).join(", "),
        Err(error) => format!("none ({error})"),
    }
}

fn as_json(host: &Host, settings: &Settings) -> String {
    let gpus = gpus();
    let describe = |gpu: &Description| json!({ "name": gpu.name, "multiprocessors": gpu.processors });
    let report = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "cpu": cpu_model(),
        "cpus": host.cpus,
        "cores": host.cores,
        "cache_bytes": { "l1": host.caches.l1, "l2": host.caches.l2, "last": host.caches.last },
        "kernels": host.kernels,
        "gpus": Vec::from_iter(gpus.iter().flatten().map(describe)),
        "gpu_error": gpus.as_ref().err().map(ToString::to_string),
        "transports": host.transports,
        "libfabric": Host::libfabric(),
        "settings": effective(settings),
        "ignored": settings.ignored,
    });
    format!("{report:#}")
}

fn as_text(host: &Host, settings: &Settings) -> String {
    let [l1, l2, last] = [host.caches.l1, host.caches.l2, host.caches.last].map(|bytes| bytes / 1024);
    let mut kernels = host.kernels.clone();
    kernels[0] += " (in use)";
    let mut lines = vec![
        ("Version", format!("ccl-rs {}", env!("CARGO_PKG_VERSION"))),
        ("CPU", cpu_model()),
        ("Cores", format!("{} usable, on CPUs {}", host.cores, CpuList(host.cpus.clone()))),
        ("Caches", format!("L1 {l1} KiB, L2 {l2} KiB, last level {last} KiB")),
        ("Kernels", kernels.join(", ")),
        ("GPUs", gpus_as_text()),
        ("Transports", host.transports.join(", ")),
        ("libfabric", Host::libfabric().unwrap_or("none".into())),
    ];
    let effective = effective(settings);
    lines.extend(effective.iter().map(|(name, value)| match value {
        Value::Null => (name.as_str(), "not set".into()),
        Value::String(text) => (name.as_str(), text.clone()),
        other => (name.as_str(), other.to_string()),
    }));
    if !settings.ignored.is_empty() {
        lines.push(("Ignored", settings.ignored.join(", ")));
    }
    lines.iter().map(|(label, value)| format!("{label:<20} {value}")).collect::<Vec<_>>().join("\n")
}

/// The settings by their variables' names. No secret is among them.
fn effective(settings: &Settings) -> Map<String, Value> {
    let mut values = Map::new();
    values.insert("CCL_LOG_LEVEL".into(), json!(settings.log_level.to_string()));
    values
        .insert("CCL_LOG_FILE".into(), json!(settings.log_file.as_ref().map(|path| path.to_string_lossy())));
    values.insert("CCL_TIMEOUT".into(), json!(settings.timeout.map(|timeout| timeout.as_secs_f64())));
    let single_copy = match settings.single_copy_from {
        None => json!("auto"),
        Some(usize::MAX) => json!("off"),
        Some(bytes) => json!(bytes),
    };
    values.insert("CCL_SINGLE_COPY".into(), single_copy);
    values.insert("CCL_TRACE".into(), json!(settings.trace.as_ref().map(|path| path.to_string_lossy())));
    values.insert("CCL_TRACE_SIZE".into(), json!(settings.trace_bytes));
    let work = &settings.work;
    let work_values = [
        ("CCL_WORKER_COUNT", json!(work.workers)),
        ("CCL_WORKER_AFFINITY", json!(work.worker_cpus.as_ref().map_or("auto".into(), CpuList::to_string))),
        ("CCL_PRIORITY", json!(work.priority.to_string())),
        ("CCL_FUSION", json!(work.fusion.map(u8::from))),
        ("CCL_BF16", json!(work.bf16.map(|it| it.to_string()))),
        ("CCL_FP16", json!(work.fp16.map(|it| it.to_string()))),
    ];
    values.extend(work_values.map(|(name, value)| (name.into(), value)));
    let network = &settings.network;
    let network_values = [
        ("CCL_ATL_TRANSPORT", json!(network.transport.to_string())),
        ("CCL_ATL_SHM", json!(u8::from(!network.isolates_ranks))),
        ("CCL_KVS_IFACE", json!(network.meeting_interface)),
        (
            "CCL_KVS_IP_PORT",
            json!(network.meeting_address.as_ref().map(|(host, port)| format!("{host}_{port}"))),
        ),
        ("CCL_SECRET", json!(network.secret.as_ref().map(|_| "(hidden)"))),
        ("CCL_MNIC", json!(network.nic_policy.to_string())),
        ("CCL_MNIC_NAME", json!((!network.nic_names.is_empty()).then(|| network.nic_names.join(",")))),
        ("CCL_MNIC_COUNT", json!(network.most_nics)),
        ("CCL_MNIC_CONNECTIONS", json!(network.connections)),
    ];
    values.extend(network_values.map(|(name, value)| (name.into(), value)));
    for collective in ccl::Collective::ALL {
        let chosen = settings.overrides.iter().filter(|choice| choice.collective == *collective);
        let ranges: Vec<_> = chosen.map(algorithm_range).collect();
        if !ranges.is_empty() {
            values.insert(format!("CCL_{collective}").to_uppercase(), json!(ranges.join(";")));
        }
    }
    values
}

fn algorithm_range(choice: &Override) -> String {
    let end = if *choice.bytes.end() == usize::MAX { "max".into() } else { choice.bytes.end().to_string() };
    format!("{}:{}-{end}", choice.algorithm, choice.bytes.start())
}
