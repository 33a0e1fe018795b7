//! The settings for how a rank does its work. None of them changes a result, and ranks may differ in them.

use crate::settings::switch;
use std::fmt::{self, Display};
use std::num::NonZero;
use strum::{Display, EnumString};

/// Which asynchronous collective may overtake earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Priority {
    /// None.
    None,
    /// One that was given a higher priority.
    #[default]
    Direct,
    /// The latest.
    Lifo,
}

/// A set of CPU instructions, by oneCCL's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Instructions {
    /// What every CPU has.
    Scalar,
    /// AVX2 with F16C, or NEON.
    F16c,
    /// AVX-512.
    Avx512f,
    /// AVX-512 with its conversion to bf16.
    Avx512bf,
    /// AVX-512 with its arithmetic on f16.
    Avx512fp16,
}

/// CPU numbers. They display in the kernel's notation, such as `0-3,8`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuList(pub Vec<usize>);

/// Workers, queueing and kernels.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkSettings {
    /// `CCL_WORKER_COUNT`: how many threads of a rank share a long message.
    pub workers: NonZero<u8>,
    /// `CCL_WORKER_AFFINITY`: a CPU for each worker of the host's first rank, then of its second, and so on round.
    /// With `None` they may run wherever the thread that joined could.
    pub worker_cpus: Option<CpuList>,
    /// `CCL_PRIORITY`.
    pub priority: Priority,
    /// `CCL_FUSION`: whether small allreduces travel together. With `None` those of a group do.
    pub fusion: Option<bool>,
    /// `CCL_BF16`: the newest instructions to use on bf16.
    pub bf16: Option<Instructions>,
    /// `CCL_FP16`: the same for f16.
    pub fp16: Option<Instructions>,
}

impl Default for WorkSettings {
    fn default() -> Self {
        let (workers, priority) = (NonZero::<u8>::MIN, Priority::default());
        Self { workers, worker_cpus: None, priority, fusion: None, bf16: None, fp16: None }
    }
}

impl WorkSettings {
    /// Returns whether the name, without its `CCL_`, is one of these. A failure describes the good values.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<bool, &'static str> {
        use Instructions::*;
        let one_of = |good: &[Instructions]| value.parse().ok().filter(|it| good.contains(it));
        match name {
            "WORKER_COUNT" => self.workers = value.parse().or(Err("a number from 1 to 255"))?,
            "WORKER_AFFINITY" if value.eq_ignore_ascii_case("auto") => self.worker_cpus = None,
            "WORKER_AFFINITY" => {
                self.worker_cpus = Some(CpuList::parse(value).ok_or("auto, or a list of CPUs as in 4,6-7")?)
            }
            "PRIORITY" => self.priority = value.parse().or(Err("none, direct or lifo"))?,
            "FUSION" => self.fusion = Some(switch(value)?),
            "BF16" => {
                self.bf16 = Some(one_of(&[Scalar, Avx512f, Avx512bf]).ok_or("scalar, avx512f or avx512bf")?)
            }
            "FP16" => {
                let named = one_of(&[Scalar, F16c, Avx512f, Avx512fp16]);
                self.fp16 = Some(named.ok_or("scalar, f16c, avx512f or avx512fp16")?)
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl CpuList {
    fn parse(text: &str) -> Option<Self> {
        let mut cpus = Vec::new();
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let [first, last] = [first, last].map(|cpu| cpu.trim().parse::<u16>().ok().map(usize::from));
            cpus.extend(Some(first?..=last?).filter(|run| !run.is_empty())?);
        }
        (!cpus.is_empty()).then_some(Self(cpus))
    }
}

impl Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    #[test]
    fn values_are_read_as_people_type_them() {
        let given = [
            ("CCL_WORKER_COUNT", " 4\r\n"),
            ("CCL_WORKER_AFFINITY", "8, 2 - 4,0,"),
            ("CCL_PRIORITY", "LIFO"),
            ("CCL_FUSION", "On"),
            ("CCL_BF16", "AVX512BF"),
        ];
        let Settings { work, ignored, .. } = Settings::parse(given).unwrap();
        assert_eq!((work.workers.get(), work.priority, work.fusion), (4, Priority::Lifo, Some(true)));
        assert_eq!((work.bf16, work.fp16), (Some(Instructions::Avx512bf), None));
        assert_eq!(work.worker_cpus.unwrap().to_string(), "8,2-4,0");
        assert!(ignored.is_empty());
        assert_eq!(Settings::parse([("CCL_WORKER_AFFINITY", "Auto")]).unwrap().work.worker_cpus, None);
    }
}
