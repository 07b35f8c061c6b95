//! The stated limits on input. A file past one is rejected at once; docs/limits.md lists them.

/// Bytes in one record.
pub const RECORD_BYTES: usize = 64 << 20;
/// Columns in one source.
pub const COLUMNS: usize = 2_000;
/// Bytes in one column's name.
pub const COLUMN_NAME_BYTES: usize = 255;
/// Levels of nesting in one JSON record.
pub const JSON_DEPTH: usize = 128;
/// Digits in an exact number.
pub const DIGITS: u8 = 38;

/// How far a file of `bytes` may expand. Real exports shrink by 3 to 50 times, and deflate's ceiling is 1,032.
pub fn decompressed_bytes(bytes: u64) -> u64 {
    bytes.saturating_mul(250).max(256 << 20)
}
