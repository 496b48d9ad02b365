//! A filter of the grams, or runs of bytes of one length, that some texts hold. Each gram sets one bit.
//!
//! A term has many grams, and all their bits must be set. So even a filter that is half full rules out most long terms.

use twox_hash::XxHash3_128;

/// Short grams find words. Every run of three digits is in any large file, so ids and numbers need the long ones.
pub(super) const GRAM_LENGTHS: [usize; 2] = [3, 6];

const MIN_BYTES: usize = 8;
const MAX_BYTES: usize = 2 << 20;
const CHECKSUM_BYTES: usize = 8;
/// A filter is halved for as long as no more than this share of its bits is set.
const SPARSE: f64 = 1.0 / 16.0;
/// A filter with more of its bits set would rule out too little to be worth reading.
const SATURATED: f64 = 0.85;

/// The hash of each gram of `length` bytes. Stored indexes depend on it.
#[inline]
pub(super) fn hashes(folded: &str, length: usize) -> impl Iterator<Item = usize> {
    let mask = (1u64 << (8 * length)) - 1;
    let (start, rest) = folded.as_bytes().split_at(folded.len().min(length - 1));
    let mut gram = start.iter().fold(0, |gram, byte| gram << 8 | u64::from(*byte));
    rest.iter().map(move |byte| {
        gram = (gram << 8 | u64::from(*byte)) & mask;
        let product = u128::from(gram) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as usize ^ (product as u64 >> 32) as usize
    })
}

/// Its size is a power of two, so it can be halved without the texts.
pub(super) struct GramFilter {
    bits: Vec<u8>,
}

impl GramFilter {
    pub(super) fn for_text_of(bytes: usize) -> Self {
        Self { bits: vec![0; bytes.clamp(MIN_BYTES, MAX_BYTES).next_power_of_two()] }
    }

    #[inline]
    pub(super) fn add(&mut self, hashes: impl Iterator<Item = usize>) {
        let bits = &mut self.bits[..];
        hashes.for_each(|hash| bits[hash >> 3 & (bits.len() - 1)] |= 1 << (hash & 7));
    }

    pub(super) fn stored_bytes(&self) -> usize {
        self.bits.len() + CHECKSUM_BYTES
    }

    pub(super) fn shrink_to_fit(&mut self) {
        while self.fill() <= SPARSE && self.halve() {}
    }

    /// Returns false, and changes nothing, if the filter is as small as one can be.
    pub(super) fn halve(&mut self) -> bool {
        let half = self.bits.len() / 2;
        if half < MIN_BYTES {
            return false;
        }
        let (lower, upper) = self.bits.split_at_mut(half);
        lower.iter_mut().zip(upper).for_each(|(lower, upper)| *lower |= *upper);
        self.bits.truncate(half);
        true
    }

    pub(super) fn is_saturated(&self) -> bool {
        self.fill() > SATURATED
    }

    fn fill(&self) -> f64 {
        let set: u32 = self.bits.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word).count_ones()).sum();
        f64::from(set) / (8 * self.bits.len()) as f64
    }

    /// The bytes to store at `offset` in a file.
    pub(super) fn into_stored(mut self, offset: u64) -> Vec<u8> {
        self.bits.extend(checksum(&self.bits, offset));
        self.bits
    }
}

/// A filter as it was read from a file.
pub(super) struct StoredFilter<'a> {
    bits: &'a [u8],
}

impl<'a> StoredFilter<'a> {
    /// `None` if the bytes are not those that were stored at `offset`.
    pub(super) fn checked(stored: &'a [u8], offset: u64) -> Option<Self> {
        let (bits, recorded) = stored.split_last_chunk()?;
        (*recorded == checksum(bits, offset) && bits.len().is_power_of_two()).then_some(Self { bits })
    }

    pub(super) fn may_hold_all(&self, hashes: &[usize]) -> bool {
        hashes.iter().all(|hash| self.bits[hash >> 3 & (self.bits.len() - 1)] & 1 << (hash & 7) != 0)
    }
}

/// It covers the offset, so that no filter can pass for another.
fn checksum(bits: &[u8], offset: u64) -> [u8; CHECKSUM_BYTES] {
    (XxHash3_128::oneshot_with_seed(offset, bits) as u64).to_le_bytes()
}
