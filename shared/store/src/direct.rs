//! Writes a large file past the page cache, which saves copying it there and leaves the cache to what is read again.

use std::fs::File;
use std::io::{self, ErrorKind, Write};

/// Direct writes need addresses, lengths and offsets that are multiples of the disk's block.
pub const ALIGNMENT: usize = 4096;
/// A smaller file is better left to the cache, whose writes need not wait for the disk.
const LEAST_BYTES: u64 = 4 << 20;

/// Whether a file's writes go straight to the disk. They still need a sync.
pub struct Direct(pub bool);

impl Direct {
    /// For a new file of about `bytes`. Some file systems decline.
    pub fn ask(file: &File, bytes: u64) -> Self {
        Self(bytes >= LEAST_BYTES && set(file, true).is_ok())
    }

    /// From the first write that is not aligned, which is mostly the file's end, the cache takes over.
    pub fn write(&mut self, mut file: &File, content: &[u8]) -> io::Result<usize> {
        match file.write(content) {
            Err(error) if self.0 && error.kind() == ErrorKind::InvalidInput => {
                self.0 = false;
                set(file, false).and_then(|()| file.write(content))
            }
            written => written,
        }
    }
}

#[cfg(target_os = "linux")]
fn set(file: &File, is_direct: bool) -> io::Result<()> {
    use rustix::fs::{OFlags, fcntl_setfl};
    Ok(fcntl_setfl(file, if is_direct { OFlags::DIRECT } else { OFlags::empty() })?)
}

#[cfg(not(target_os = "linux"))]
fn set(_: &File, _: bool) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(test)]
mod tests {
    use crate::{Folder, Store, hash_stream};

    #[test]
    fn a_large_file_is_whole_wherever_it_ends() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::new(root.path());
        for bytes in [5 << 20, (5 << 20) + 4096, (5 << 20) + 1] {
            let (content, path) = (Vec::from_iter((0..bytes).map(|n| (n % 251) as u8)), bytes.to_string());
            let mut upload = folder.create(&path, bytes).unwrap();
            hash_stream(&content[..], bytes, |error| error, |chunk| upload.write_all(chunk)).unwrap();
            upload.finish().unwrap();
            assert!(folder.get(&path).unwrap().unwrap() == content);
        }
    }
}
