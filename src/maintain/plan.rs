//! Which of a day's files to merge. No I/O.

/// A compact file this small is cheap enough to rewrite whenever its day gets more events.
const SMALL: u64 = 4 << 20;
/// A larger file is rewritten only once the data to add is a quarter of its size, which limits rewrites of each byte.
const GROWTH: u64 = 4;
/// This many compact files are worth merging even with nothing new.
const MIN_COMPACT_FILES: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    pub size: u64,
    pub is_compact: bool,
}

/// The positions of the files to merge.
pub(super) fn choose(files: &[Candidate], target: u64) -> Vec<usize> {
    let (mut compact, mut merged): (Vec<usize>, Vec<usize>) =
        (0..files.len()).partition(|&index| files[index].is_compact);
    let has_loose = !merged.is_empty();
    let mut bytes: u64 = merged.iter().map(|&index| files[index].size).sum();
    compact.sort_by_key(|&index| files[index].size);
    for index in compact {
        let size = files[index].size;
        if size < target / 2 && size <= SMALL.max(GROWTH * bytes) {
            bytes += size;
            merged.push(index);
        }
    }
    merged.sort_unstable();
    if has_loose || merged.len() >= MIN_COMPACT_FILES { merged } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::Candidate;

    /// Takes each file's size, and whether it is compact.
    fn choose(files: &[(u64, bool)], target: u64) -> Vec<usize> {
        let files: Vec<_> = files.iter().map(|&(size, is_compact)| Candidate { size, is_compact }).collect();
        super::choose(&files, target)
    }

    #[test]
    fn loose_files_are_merged_and_compact_ones_only_when_it_pays() {
        const MB: u64 = 1 << 20;
        type Case<'a> = (&'a [(u64, bool)], &'a [usize]);
        let cases: [Case; 7] = [
            (&[(MB, false)], &[0]),
            (&[(MB, true)], &[]),
            (&[(MB, true), (MB, true)], &[]),
            (&[(MB, true), (1, false)], &[0, 1]),
            (&[(30 * MB, true), (MB, false)], &[1]),
            (&[(30 * MB, true), (100 * MB, true), (9 * MB, false)], &[0, 2]),
            (&[(1, true); 8], &[0, 1, 2, 3, 4, 5, 6, 7]),
        ];
        for (files, expected) in cases {
            assert_eq!(choose(files, 128 * MB), expected, "{files:?}");
        }
    }
}
