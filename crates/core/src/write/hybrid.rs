//! Parquet's hybrid of run-length encoding and bit-packing.

/// Appends dictionary keys of `width` bits, as runs or bit-packed, whichever is shorter.
pub(super) fn pack(keys: &[u32], width: u8, page: &mut Vec<u8>) {
    let key_bytes = usize::from(width).div_ceil(8);
    let packed_bytes = keys.len().div_ceil(8) * usize::from(width);
    let runs = 1 + keys.windows(2).filter(|pair| pair[0] != pair[1]).count();
    if runs * (1 + key_bytes) < packed_bytes {
        for run in keys.chunk_by(|a, b| a == b) {
            put_run(page, run.len(), &run[0].to_le_bytes()[..key_bytes]);
        }
    } else if !keys.is_empty() {
        put_varint(page, keys.len().div_ceil(8) << 1 | 1);
        let end = page.len() + packed_bytes;
        let (mut bits, mut filled) = (0u64, 0);
        for &key in keys {
            bits |= u64::from(key) << filled;
            filled += width;
            if filled >= 32 {
                page.extend_from_slice(&(bits as u32).to_le_bytes());
                bits >>= 32;
                filled -= 32;
            }
        }
        page.extend_from_slice(&bits.to_le_bytes());
        page.resize(end, 0);
    }
}

pub(super) fn put_run(page: &mut Vec<u8>, length: usize, value: &[u8]) {
    put_varint(page, length << 1);
    page.extend_from_slice(value);
}

pub(super) fn put_varint(page: &mut Vec<u8>, value: usize) {
    prost::encoding::encode_varint(value as u64, page);
}
