//! How much memory and temporary disk this process can count on.

use std::path::Path;
use std::sync::LazyLock;

/// The least of the machine's memory, the container's limit and the process's own limits.
pub(super) fn memory() -> u64 {
    static LEAST: LazyLock<u64> = LazyLock::new(|| {
        let read = |path: &Path| std::fs::read_to_string(path).ok();
        let installed = read(Path::new("/proc/meminfo")).and_then(|text| installed_memory(&text));
        let groups = read(Path::new("/proc/self/cgroup")).unwrap_or_default();
        installed.into_iter().chain(group_limit(&groups, read)).chain(process_limits()).min().unwrap_or(u64::MAX)
    });
    *LEAST
}

fn installed_memory(meminfo: &str) -> Option<u64> {
    let kibibytes: u64 = meminfo.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

/// The least limit of the process's control group and of those above it, in either version of the interface.
fn group_limit(groups: &str, read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let folders = Path::new(group.trim_start_matches('/')).ancestors();
        folders.filter_map(|folder| read(&Path::new(root).join(folder).join(file))?.trim().parse::<u64>().ok()).min()
    };
    groups.lines().filter_map(of_line).min()
}

#[cfg(target_os = "linux")]
fn process_limits() -> impl Iterator<Item = u64> {
    use nix::sys::resource::{Resource, getrlimit};
    let limits = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA, Resource::RLIMIT_RSS];
    limits.into_iter().filter_map(|resource| Some(getrlimit(resource).ok()?.0))
}

#[cfg(not(target_os = "linux"))]
fn process_limits() -> impl Iterator<Item = u64> {
    std::iter::empty()
}

/// The bytes that are free in the temporary folder.
pub(super) fn temporary_disk() -> u64 {
    #[cfg(unix)]
    if let Ok(disk) = nix::sys::statvfs::statvfs(&std::env::temp_dir()) {
        #[allow(clippy::useless_conversion, reason = "the types differ from system to system")]
        return u64::from(disk.blocks_available()).saturating_mul(u64::from(disk.fragment_size()));
    }
    u64::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_control_group_counts() {
        let read = |path: &Path| {
            let text = match path.to_str()? {
                "/sys/fs/cgroup/pod/job/memory.max" => "max\n",
                "/sys/fs/cgroup/pod/memory.max" => "2000\n",
                "/sys/fs/cgroup/memory/memory.limit_in_bytes" => "3000\n",
                _ => return None,
            };
            Some(text.to_owned())
        };
        assert_eq!(group_limit("0::/pod/job\n", read), Some(2000));
        assert_eq!(group_limit("5:cpu:/pod\n4:memory:/hidden/by/the/container\n", read), Some(3000));
        assert_eq!(group_limit("0::/\n", read), None);
        assert_eq!(installed_memory("MemTotal:    4 kB\nMemFree: 1 kB\n"), Some(4096));
    }
}
