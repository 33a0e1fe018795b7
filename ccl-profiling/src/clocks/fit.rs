//! One clock's offset over time, from limits on it.
//!
//! A limit that held at one time still says something at another, because clocks drift apart only so fast. So the
//! offset lies in a *corridor*, which is narrow at each good limit and widens from there.

use crate::trace::Time;

/// The most by which two clocks' rates are taken to differ. It is all that NTP lets itself correct, and several times
/// what quartz is off.
pub const USUAL_DRIFT: f64 = 500e-6;
/// Limits that contradict even this are damage.
const MOST_DRIFT: f64 = 0.25;

/// The estimate bends at most once in this time, so that it doesn't follow noise and distort short calls.
const LEAST_STRETCH: Time = 100_000_000;
/// It follows only the limits at which the corridor is about as narrow as it ever gets.
const NOISE: f64 = 20_000.0;

/// A time on the clock, and a limit on what must be added to it there.
pub type Limit = (Time, Time);

#[derive(Default)]
pub struct Limits {
    pub lower: Vec<Limit>,
    pub upper: Vec<Limit>,
}

/// The upper limits that no other makes needless, in the order of time. Lower ones are kept negated.
#[derive(Default)]
struct Wall {
    limits: Vec<Limit>,
    drift: f64,
}

impl Wall {
    /// `limits` must be in the order of time.
    fn new(limits: impl Iterator<Item = Limit>, drift: f64) -> Self {
        let mut wall = Self { limits: Vec::new(), drift };
        for limit in limits {
            if wall.limits.last().is_none_or(|&last| wall.reach(last, limit.0) > limit.1) {
                while wall.limits.last().is_some_and(|&last| wall.reach(limit, last.0) <= last.1) {
                    wall.limits.pop();
                }
                wall.limits.push(limit);
            }
        }
        wall
    }

    fn reach(&self, (from, value): Limit, time: Time) -> Time {
        value + (from.abs_diff(time) as f64 * self.drift) as Time + 1
    }

    fn at(&self, time: Time) -> Time {
        let next = self.limits.partition_point(|limit| limit.0 < time);
        let nearest = &self.limits[next.saturating_sub(1)..self.limits.len().min(next + 1)];
        nearest.iter().map(|&limit| self.reach(limit, time)).min().unwrap_or(0)
    }
}

/// What to add to a clock's times. The default adds nothing.
#[derive(Default)]
pub struct Fit {
    upper: Wall,
    lower: Wall,
    /// The estimate is the line through these, as far as it stays in the corridor.
    knots: Vec<Limit>,
}

impl Fit {
    /// There must be limits of both kinds.
    pub fn new(Limits { mut lower, mut upper }: Limits) -> Self {
        lower.sort_unstable();
        upper.sort_unstable();
        let with_drift = |drift| Self {
            upper: Wall::new(upper.iter().copied(), drift),
            lower: Wall::new(lower.iter().map(|&(time, value)| (time, -value)), drift),
            knots: Vec::new(),
        };
        let mut fit = with_drift(USUAL_DRIFT);
        if fit.times().any(|time| fit.width(time) < 0) {
            while fit.drift() < MOST_DRIFT && fit.times().any(|time| fit.width(time) < 0) {
                fit = with_drift(2.0 * fit.drift());
            }
            // The least drift that the limits allow may well be less than the true one.
            fit = with_drift(2.0 * fit.drift());
        }
        fit.knots = fit.find_knots();
        fit
    }

    fn find_knots(&self) -> Vec<Limit> {
        let mut widths = Vec::from_iter(self.times().map(|time| (time, self.width(time))));
        widths.sort_unstable();
        let narrowest = widths.iter().map(|it| it.1).min().unwrap_or(0).max(0);
        widths.retain(|it| it.1 as f64 <= 4.0 * narrowest as f64 + NOISE);
        let stretches =
            widths.chunk_by(|a, b| a.0.div_euclid(LEAST_STRETCH) == b.0.div_euclid(LEAST_STRETCH));
        let mut best = Vec::from_iter(stretches.filter_map(|stretch| stretch.iter().min_by_key(|it| it.1)));
        best.dedup_by(|later, earlier| later.0 - earlier.0 < LEAST_STRETCH / 2);
        best.iter().map(|&&(time, _)| (time, self.upper.at(time).midpoint(-self.lower.at(time)))).collect()
    }

    fn times(&self) -> impl Iterator<Item = Time> {
        self.upper.limits.iter().chain(&self.lower.limits).map(|limit| limit.0)
    }

    fn width(&self, time: Time) -> Time {
        self.upper.at(time) + self.lower.at(time)
    }

    /// The most that the rates were taken to differ by.
    pub fn drift(&self) -> f64 {
        self.upper.drift
    }

    /// The aligned time, and the most that it can be off by.
    pub fn align(&self, time: Time) -> (Time, Time) {
        let next = self.knots.partition_point(|knot| knot.0 < time);
        let estimate = match self.knots[next.saturating_sub(1)..self.knots.len().min(next + 1)] {
            [(from, first), (to, second)] => {
                first + ((second - first) as f64 * (time - from) as f64 / (to - from) as f64) as Time
            }
            [(_, offset)] => offset,
            _ => return (time, 0),
        };
        let (least, most) = (-self.lower.at(time), self.upper.at(time));
        let offset = estimate.max(least).min(most);
        (time + offset, (most - offset).max((offset - least).abs()))
    }
}
