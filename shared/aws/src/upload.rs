//! Multipart uploads: a stream whose parts leave while it is written, and the same calls for a resumable copy.

use std::collections::VecDeque;
use std::io;

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::{ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart};
use bytes::Bytes;
use landfall_domain::{Context, Error, Result};
use landfall_store::{Multipart, Store, Upload, Written};
use tokio::task::JoinHandle;

use crate::Bucket;
use crate::client::{failure, status};

/// A file up to this size is one request.
const PART_BYTES: u64 = 16 << 20;
const PARTS_IN_FLIGHT: usize = 2;

impl Bucket {
    /// `None` if there is no such upload. Object Lock refuses a part that has no checksum.
    async fn send_part(
        self,
        path: String,
        upload: String,
        number: u32,
        content: Bytes,
    ) -> Result<Option<CompletedPart>> {
        let request =
            self.aws.s3.upload_part().bucket(&self.name).key(&path).upload_id(upload).part_number(number as i32);
        let request = request.checksum_algorithm(ChecksumAlgorithm::Crc32).body(content.into());
        match request.customize().disable_payload_signing().send().await {
            Ok(reply) => Ok(Some(sent(Some(number as i32), reply.e_tag, reply.checksum_crc32))),
            Err(error) if error.code() == Some("NoSuchUpload") => Ok(None),
            Err(error) => Err(failure(format_args!("write {}", self.location(&path)), &error)),
        }
    }

    /// `None` if the upload is gone and the file is not there.
    fn publish(&self, path: &str, upload: &str, parts: Vec<CompletedPart>) -> Result<Option<Written>> {
        let request = self.aws.s3.complete_multipart_upload().bucket(&self.name).key(path).upload_id(upload);
        let parts = CompletedMultipartUpload::builder().set_parts(Some(parts)).build();
        let Err(error) = self.aws.wait(request.multipart_upload(parts).if_none_match("*").send()) else {
            return Ok(Some(Written::Created));
        };
        // After a conflict, S3 wants the whole upload done again.
        if !matches!(status(&error), Some(404 | 409 | 412)) {
            return Err(failure(format_args!("write {}", self.location(path)), &error));
        }
        self.abort(path, upload);
        Ok(self.exists(path)?.then_some(Written::Exists))
    }

    fn exists(&self, path: &str) -> Result<bool> {
        match self.aws.wait(self.aws.s3.head_object().bucket(&self.name).key(path).send()) {
            Ok(_) => Ok(true),
            Err(error) if status(&error) == Some(404) => Ok(false),
            Err(error) => Err(failure(format_args!("read {}", self.location(path)), &error)),
        }
    }

    /// If this fails, the bucket's lifecycle rule removes the parts.
    fn abort(&self, path: &str, upload: &str) {
        drop(self.aws.wait(self.aws.s3.abort_multipart_upload().bucket(&self.name).key(path).upload_id(upload).send()));
    }
}

fn sent(number: Option<i32>, tag: Option<String>, crc: Option<String>) -> CompletedPart {
    CompletedPart::builder().set_part_number(number).set_e_tag(tag).set_checksum_crc32(crc).build()
}

impl Multipart for Bucket {
    fn begin(&self, path: &str) -> Result<String> {
        let request = self.aws.s3.create_multipart_upload().bucket(&self.name).key(path);
        let reply = self.aws.wait(request.checksum_algorithm(ChecksumAlgorithm::Crc32).send());
        let reply = reply.map_err(|error| failure(format_args!("write {}", self.location(path)), &error))?;
        Ok(reply.upload_id.unwrap_or_default())
    }

    fn put_part(&self, path: &str, upload: &str, number: u32, content: Bytes) -> Result<bool> {
        Ok(self.aws.wait(self.clone().send_part(path.into(), upload.into(), number, content))?.is_some())
    }

    fn complete(&self, path: &str, upload: &str, parts: u32) -> Result<bool> {
        let request = self.aws.s3.list_parts().bucket(&self.name).key(path).upload_id(upload);
        let listed = match self.aws.wait(request.into_paginator().items().send().try_collect()) {
            Ok(listed) => listed,
            Err(error) if error.code() == Some("NoSuchUpload") => return self.exists(path),
            Err(error) => return Err(failure(format_args!("write {}", self.location(path)), &error)),
        };
        if listed.len() != parts as usize {
            self.abort(path, upload);
            return self.exists(path);
        }
        let listed = listed.into_iter().map(|part| sent(part.part_number, part.e_tag, part.checksum_crc32));
        Ok(self.publish(path, upload, listed.collect())?.is_some())
    }
}

pub(crate) struct BucketUpload<'a> {
    bucket: &'a Bucket,
    path: String,
    part_bytes: usize,
    buffer: Vec<u8>,
    /// Set once the file has outgrown one part.
    upload: Option<String>,
    sending: VecDeque<JoinHandle<Result<Option<CompletedPart>>>>,
    sent: Vec<CompletedPart>,
}

impl<'a> BucketUpload<'a> {
    pub fn new(bucket: &'a Bucket, path: &str, bytes: u64) -> Self {
        // Half of S3's 10,000 parts, since `bytes` is an estimate.
        let part_bytes = PART_BYTES.max(bytes / 5_000) as usize;
        let buffer = Vec::with_capacity(part_bytes.min(bytes as usize));
        Self {
            bucket,
            path: path.to_owned(),
            part_bytes,
            buffer,
            upload: None,
            sending: VecDeque::new(),
            sent: Vec::new(),
        }
    }

    /// Sends the buffer as the next part, and waits until no more than `in_flight` are on their way.
    fn send(&mut self, in_flight: usize) -> Result<()> {
        let upload = self.upload.clone().map_or_else(|| self.bucket.begin(&self.path), Ok)?;
        self.upload = Some(upload.clone());
        let number = (self.sent.len() + self.sending.len() + 1) as u32;
        let content = std::mem::replace(&mut self.buffer, Vec::with_capacity(self.part_bytes));
        let part = self.bucket.clone().send_part(self.path.clone(), upload, number, content.into());
        self.sending.push_back(self.bucket.aws.runtime.spawn(part));
        while self.sending.len() > in_flight
            && let Some(oldest) = self.sending.pop_front()
        {
            let part = self.bucket.aws.wait(oldest).context("sending a part")??;
            self.sent.push(part.ok_or_else(|| self.interrupted())?);
        }
        Ok(())
    }

    fn interrupted(&self) -> Error {
        Error::transient(format!("the upload of {} was interrupted", self.bucket.location(&self.path)))
    }
}

impl io::Write for BucketUpload<'_> {
    fn write(&mut self, content: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.part_bytes && !content.is_empty() {
            self.send(PARTS_IN_FLIGHT).map_err(io::Error::other)?;
        }
        let taken = content.len().min(self.part_bytes - self.buffer.len());
        self.buffer.extend_from_slice(&content[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for BucketUpload<'_> {
    fn finish(mut self: Box<Self>) -> Result<Written> {
        let Some(upload) = self.upload.clone() else {
            return self.bucket.put(&self.path, std::mem::take(&mut self.buffer).into());
        };
        self.send(0)?;
        let written = self.bucket.publish(&self.path, &upload, std::mem::take(&mut self.sent))?;
        self.upload = None;
        written.ok_or_else(|| self.interrupted())
    }
}

impl Drop for BucketUpload<'_> {
    fn drop(&mut self) {
        // A part that arrived after the abort would be kept, and billed.
        self.sending.drain(..).for_each(|part| drop(self.bucket.aws.wait(part)));
        if let Some(upload) = &self.upload {
            self.bucket.abort(&self.path, upload);
        }
    }
}
