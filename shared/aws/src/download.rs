//! Streams one version of an object, and resumes where a dropped connection left off.

use std::io::{self, Read};

use aws_sdk_s3::operation::get_object::builders::GetObjectFluentBuilder;
use aws_sdk_s3::primitives::ByteStream;
use bytes::{Buf, Bytes};
use landfall_domain::{Error, Result};

use crate::Aws;
use crate::client::{ATTEMPTS, back_off, failure, status};

pub(crate) struct Download {
    aws: Aws,
    location: String,
    request: GetObjectFluentBuilder,
    body: ByteStream,
    chunk: Bytes,
    /// Where the next chunk starts.
    offset: u64,
    /// Bytes before `offset` that are still to come: a server may ignore a range.
    unwanted: u64,
}

impl Download {
    /// `None` if there is no such object or version.
    pub fn start(aws: &Aws, location: String, request: GetObjectFluentBuilder, offset: u64) -> Result<Option<Self>> {
        let (aws, body, chunk) = (aws.clone(), ByteStream::default(), Bytes::new());
        let mut download = Self { aws, location, request, body, chunk, offset, unwanted: 0 };
        Ok(download.connect()?.then_some(download))
    }

    fn connect(&mut self) -> Result<bool> {
        let range = (self.offset > 0).then(|| format!("bytes={}-", self.offset));
        match self.aws.wait(self.request.clone().set_range(range).send()) {
            Ok(reply) => {
                self.request = self.request.clone().set_if_match(reply.e_tag);
                self.unwanted = if reply.content_range.is_some() { 0 } else { self.offset };
                self.body = reply.body;
            }
            Err(error) => match status(&error) {
                Some(404 | 412) => return Ok(false),
                // The offset is the object's end.
                Some(416) => self.body = ByteStream::default(),
                _ => return Err(failure(format_args!("read {}", self.location), &error)),
            },
        }
        Ok(true)
    }

    /// Empty at the end of the object.
    pub fn next_chunk(&mut self) -> Result<Bytes> {
        let mut attempt = 0;
        loop {
            match self.aws.wait(self.body.try_next()) {
                Ok(None) => return Ok(Bytes::new()),
                Ok(Some(mut chunk)) => {
                    let skipped = self.unwanted.min(chunk.len() as u64);
                    chunk.advance(skipped as usize);
                    self.unwanted -= skipped;
                    self.offset += chunk.len() as u64;
                    if !chunk.is_empty() {
                        return Ok(chunk);
                    }
                }
                Err(error) => {
                    attempt += 1;
                    let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
                    // Bytes that fail their checksum have already been handed on, so resuming cannot mend them.
                    if attempt == ATTEMPTS || cause.contains("checksum") {
                        return Err(Error::transient(format!("cannot read {}: {cause}", self.location)));
                    }
                    self.aws.wait(back_off(attempt));
                    if !self.connect()? {
                        return Err(Error::transient(format!("{} changed while it was read", self.location)));
                    }
                }
            }
        }
    }
}

impl Read for Download {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() {
            self.chunk = self.next_chunk().map_err(io::Error::other)?;
        }
        (&mut self.chunk).reader().read(into)
    }
}
