//! Parquet's bit-level encodings, as its specification names them.

use arrow::buffer::BooleanBuffer;

const MINIBLOCK: usize = 32;
const BLOCK: usize = 4 * MINIBLOCK;
/// Equal values are worth a run of their own from this many on.
const RUN: usize = 24;

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn zigzag(value: i64, out: &mut Vec<u8>) {
    varint(((value << 1) ^ (value >> 63)) as u64, out);
}

/// Packs a multiple of eight values, each in `width` bits, lowest bit first.
#[inline]
fn pack<T: Copy + Into<u64>>(values: &[T], width: usize, out: &mut Vec<u8>) {
    let (start, bytes) = (out.len(), values.len() / 8 * width);
    out.resize(start + bytes + 16, 0);
    let packed = &mut out[start..];
    if width <= 16 {
        // Eight values make a whole number of bytes, and these fit one store.
        for (eight, at) in values.as_chunks::<8>().0.iter().zip((0..).step_by(width.max(1))) {
            let four = |first: usize| (0..4).fold(0, |word, n| word | eight[first + n].into() << (n * width));
            packed[at..at + 16]
                .copy_from_slice(&(u128::from(four(0)) | u128::from(four(4)) << (4 * width)).to_le_bytes());
        }
    } else if width <= 28 {
        // Two values, and what the last two left of a byte, fit one word.
        let mut pending = 0_u64;
        for (&[first, second], bit) in values.as_chunks::<2>().0.iter().zip((0..).step_by(2 * width)) {
            pending |= (first.into() | second.into() << width) << (bit % 8);
            packed[bit / 8..bit / 8 + 8].copy_from_slice(&pending.to_le_bytes());
            pending >>= (bit % 8 + 2 * width) & !7;
        }
    } else {
        let mut pending = 0_u128;
        for (&value, bit) in values.iter().zip((0..).step_by(width)) {
            pending |= u128::from(value.into()) << (bit % 8);
            packed[bit / 8..bit / 8 + 16].copy_from_slice(&pending.to_le_bytes());
            pending >>= (bit % 8 + width) & !7;
        }
    }
    out.truncate(start + bytes);
}

/// DELTA_BINARY_PACKED. In a `narrow` column, of 32 bits, differences wrap at that width.
pub fn deltas(values: &[i64], narrow: bool, out: &mut Vec<u8>) {
    [BLOCK, BLOCK / MINIBLOCK, values.len()].into_iter().for_each(|number| varint(number as u64, out));
    zigzag(values.first().copied().unwrap_or(0), out);
    let (mut differences, mut block) = ([0_i64; BLOCK], [0_u64; BLOCK]);
    for (before, after) in values.chunks(BLOCK).zip(values.get(1..).unwrap_or_default().chunks(BLOCK)) {
        let differences = &mut differences[..after.len()];
        for (slot, (after, before)) in differences.iter_mut().zip(after.iter().zip(before)) {
            *slot = after.wrapping_sub(*before);
        }
        let first = differences[0];
        // A step that never changes, as in lines and arrivals, is all that a block need say.
        let is_steady = differences.iter().fold(0, |any, difference| any | (difference ^ first)) == 0;
        // Nearly all differences fit 32 bits, in which the least is much quicker to find.
        let are_small = differences.iter().fold(0, |any, difference| any | difference.wrapping_add(1 << 31)) >> 32 == 0;
        if narrow && !are_small {
            differences.iter_mut().for_each(|difference| *difference = (*difference as i32).into());
        }
        if is_steady {
            zigzag(differences[0], out);
            out.extend([0; 4]);
            continue;
        }
        let least = match are_small {
            true => differences.iter().fold(i32::MAX, |least, &difference| least.min(difference as i32)).into(),
            false => differences.iter().fold(i64::MAX, |least, &difference| least.min(difference)),
        };
        block.iter_mut().zip(differences).for_each(|(slot, difference)| *slot = difference.wrapping_sub(least) as u64);
        block[after.len()..].fill(0);
        let miniblocks = block.as_chunks::<MINIBLOCK>().0;
        let widths: [u8; 4] =
            std::array::from_fn(|n| 64 - miniblocks[n].iter().fold(0, |any, value| any | value).leading_zeros() as u8);
        zigzag(least, out);
        out.extend(widths);
        for (miniblock, width) in miniblocks.iter().zip(widths).filter(|(_, width)| *width > 0) {
            pack(miniblock, width.into(), out);
        }
    }
}

/// The RLE and bit-packing hybrid, after a byte that gives its width.
pub fn indices(mut values: &[u32], entries: usize, out: &mut Vec<u8>) {
    let width = (entries.next_power_of_two().trailing_zeros() as usize).max(1);
    out.push(width as u8);
    let starts_run = |values: &[u32]| values.first_chunk::<RUN>().is_some_and(|next| *next == [next[0]; RUN]);
    while let Some(&first) = values.first() {
        let taken;
        if starts_run(values) {
            taken = values.iter().take_while(|&&value| value == first).count();
            varint((taken as u64) << 1, out);
            out.extend(&first.to_le_bytes()[..width.div_ceil(8)]);
        } else {
            taken = (32..values.len())
                .step_by(32)
                .take(14)
                .find(|&at| starts_run(&values[at..]))
                .unwrap_or(values.len().min(480));
            varint((taken.div_ceil(8) as u64) << 1 | 1, out);
            let (whole, tail) = values[..taken].split_at(taken / 8 * 8);
            pack(whole, width, out);
            if !tail.is_empty() {
                pack(&std::array::from_fn::<_, 8, _>(|n| tail.get(n).copied().unwrap_or(0)), width, out);
            }
        }
        values = &values[taken..];
    }
}

/// The definition levels of an optional column, after their length. Arrow's validity bits are already packed.
pub fn levels(valid: &BooleanBuffer, out: &mut Vec<u8>) {
    let (start, present) = (out.len(), valid.count_set_bits());
    out.extend([0; 4]);
    if present == 0 || present == valid.len() {
        varint((valid.len() as u64) << 1, out);
        out.push((present > 0).into());
    } else {
        let bytes = valid.len().div_ceil(8);
        varint((bytes as u64) << 1 | 1, out);
        out.extend(&valid.sliced()[..bytes]);
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}
