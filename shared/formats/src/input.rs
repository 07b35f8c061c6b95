//! A file's bytes, in raw or unpacked into a temporary file, for formats that must be read out of order.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use landfall_domain::{Context, Error};
use landfall_store::Readable;

use crate::Result;

#[derive(Clone)]
pub enum Input {
    Raw { store: Arc<dyn Readable>, path: String, bytes: u64 },
    Unpacked { file: Arc<File>, bytes: u64 },
}

impl Input {
    pub fn unpack(mut from: impl Read) -> Result<Self> {
        let mut file = Faultless(tempfile::tempfile().context("cannot make a temporary file")?);
        let bytes = io::copy(&mut from, &mut file)?;
        Ok(Self::Unpacked { file: Arc::new(file.0), bytes })
    }

    pub fn len(&self) -> u64 {
        let (Self::Raw { bytes, .. } | Self::Unpacked { bytes, .. }) = self;
        *bytes
    }

    pub fn range(&self, range: Range<u64>) -> Result<Bytes, Error> {
        match self {
            Self::Raw { store, path, .. } => store.get_range(path, range),
            Self::Unpacked { file, .. } => {
                let mut content = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut content, range.start).context("reading a temporary file")?;
                Ok(content.into())
            }
        }
    }

    pub fn seekable(&self) -> impl Read + Seek + use<> {
        BufReader::with_capacity(1 << 20, Cursor { input: self.clone(), at: 0 })
    }
}

struct Cursor {
    input: Input,
    at: u64,
}

impl Read for Cursor {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let end = self.input.len().min(self.at.saturating_add(into.len() as u64));
        if end <= self.at {
            return Ok(0);
        }
        let content = self.input.range(self.at..end).map_err(io::Error::other)?;
        into[..content.len()].copy_from_slice(&content);
        self.at = end;
        Ok(content.len())
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(by) => self.input.len().checked_add_signed(by),
            SeekFrom::Current(by) => self.at.checked_add_signed(by),
        };
        self.at = at.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}

/// Marks a reader's or writer's errors as no fault of the file, so that they never reject it.
pub struct Faultless<T>(pub T);

fn faultless<T>(result: io::Result<T>, doing: &str) -> io::Result<T> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error).context(doing).map_err(io::Error::other),
        other => other,
    }
}

impl<R: Read> Read for Faultless<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        faultless(self.0.read(into), "reading raw")
    }
}

impl<W: io::Write> io::Write for Faultless<W> {
    fn write(&mut self, content: &[u8]) -> io::Result<usize> {
        faultless(self.0.write(content), "writing a temporary file")
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
