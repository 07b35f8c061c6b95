//! Reads a stream into large buffers, and uses each again once its segment is done with it.

use std::io::{ErrorKind, Read};
use std::ops::Deref;
use std::sync::mpsc::{Receiver, Sender, channel};

use crate::Result;

/// Where a stream's length is unknown, its first buffer starts at this size.
const FIRST_BYTES: u64 = 32 << 10;

/// Some of a stream.
pub struct Text {
    /// Longer than the text, and never cleared, which spares zeroing it for each read.
    bytes: Vec<u8>,
    length: usize,
    home: Sender<Vec<u8>>,
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        // The stream may have ended.
        _ = self.home.send(std::mem::take(&mut self.bytes));
    }
}

pub struct Buffer<'a> {
    from: Box<dyn Read + 'a>,
    /// What has been read and not yet taken.
    pub text: Text,
    pub ended: bool,
    expected: u64,
    spare: Receiver<Vec<u8>>,
}

impl<'a> Buffer<'a> {
    pub fn new(from: Box<dyn Read + 'a>, expected: Option<u64>) -> Self {
        let ((home, spare), expected) = (channel(), expected.unwrap_or(FIRST_BYTES));
        Self { from, text: Text { bytes: Vec::new(), length: 0, home }, ended: false, expected, spare }
    }

    /// Reads until it holds `wanted` bytes, or the stream ends.
    pub fn fill(&mut self, wanted: usize) -> Result<()> {
        let Text { bytes, length, .. } = &mut self.text;
        while *length < wanted && !self.ended {
            if *length == bytes.len() {
                let size = wanted.min((self.expected as usize + 1).max(*length * 8));
                bytes.reserve_exact(size - *length);
                bytes.resize(size, 0);
                self.expected = self.expected.max(size as u64);
            }
            let end = wanted.min(bytes.len());
            match self.from.read(&mut bytes[*length..end]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => read.map(|read| (*length, self.ended) = (*length + read, read == 0))?,
            }
        }
        Ok(())
    }

    /// Drops the first bytes.
    pub fn skip(&mut self, bytes: usize) {
        self.text.bytes.copy_within(bytes..self.text.length, 0);
        self.text.length -= bytes;
    }

    /// Takes the first bytes.
    pub fn take(&mut self, bytes: usize) -> Text {
        let (rest, mut next) = (&self.text[bytes..], self.spare.try_recv().unwrap_or_default());
        next.resize(next.len().max(rest.len()), 0);
        next[..rest.len()].copy_from_slice(rest);
        let next = Text { bytes: next, length: rest.len(), home: self.text.home.clone() };
        self.text.length = bytes;
        std::mem::replace(&mut self.text, next)
    }
}
