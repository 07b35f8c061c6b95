//! A store in an S3 bucket. New files are written on condition that the key is free, and S3 needs no sync.

use std::io::Read;
use std::ops::Range;

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::operation::get_object::builders::GetObjectFluentBuilder;
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use bytes::Bytes;
use landfall_domain::{Context, Error, Result, Time};
use landfall_store::{Entry, Readable, Store, Upload, Written};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Aws;
use crate::client::{ATTEMPTS, back_off, failure, status};
use crate::download::Download;
use crate::upload::BucketUpload;

const ESCAPED_IN_KEY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct Bucket {
    pub(crate) aws: Aws,
    pub(crate) name: String,
}

impl Bucket {
    pub fn new(aws: &Aws, name: &str) -> Self {
        Self { aws: aws.clone(), name: name.to_owned() }
    }

    pub(crate) fn object(&self, key: &str) -> GetObjectFluentBuilder {
        self.aws.s3.get_object().bucket(&self.name).key(key)
    }

    /// A whole reply, asked for again if its connection drops. `None` if there is no such object.
    async fn fetch(&self, path: &str, range: Option<String>) -> Result<Option<Bytes>> {
        let mut attempt = 0;
        loop {
            let reply = match self.object(path).set_range(range.clone()).send().await {
                Ok(reply) => reply,
                Err(error) if error.code() == Some("NoSuchKey") => return Ok(None),
                Err(error) => return Err(failure(format_args!("read {}", self.location(path)), &error)),
            };
            attempt += 1;
            match reply.body.collect().await {
                Ok(content) => return Ok(Some(content.into_bytes())),
                Err(_) if attempt < ATTEMPTS => back_off(attempt).await,
                Err(error) => return Err(Error::transient(format!("cannot read {}: {error}", self.location(path)))),
            }
        }
    }

    async fn write(&self, path: &str, content: Bytes, if_none_match: Option<&str>) -> Result<Written> {
        let mut attempt = 0;
        loop {
            let request = self.aws.s3.put_object().bucket(&self.name).key(path).body(content.clone().into());
            let request = request.set_if_none_match(if_none_match.map(Into::into));
            attempt += 1;
            // The request's CRC already guards the body, at a fraction of the cost of signing it.
            match request.customize().disable_payload_signing().send().await {
                Ok(_) => return Ok(Written::Created),
                Err(error) if status(&error) == Some(412) => return Ok(Written::Exists),
                Err(error) if status(&error) == Some(409) && attempt < ATTEMPTS => back_off(attempt).await,
                Err(error) => return Err(failure(format_args!("write {}", self.location(path)), &error)),
            }
        }
    }

    fn missing(&self, path: &str) -> Error {
        Error::failed(format!("cannot read {}: there is no such file", self.location(path)))
    }
}

/// To the microsecond, like every other time in a lake.
pub(crate) fn time(stamp: Option<DateTime>) -> Time {
    stamp.and_then(|stamp| Time::from_timestamp(stamp.secs(), stamp.subsec_nanos() / 1000 * 1000)).unwrap_or_default()
}

impl Readable for Bucket {
    fn get_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let content = self.aws.wait(self.fetch(path, Some(format!("bytes={}-{}", range.start, range.end - 1))))?;
        let content = content.ok_or_else(|| self.missing(path))?;
        if content.len() as u64 != range.end - range.start {
            return Err(Error::failed(format!("{} ends before byte {}", self.location(path), range.end)));
        }
        Ok(content)
    }

    fn open(&self, path: &str, offset: u64) -> Result<Box<dyn Read + Send>> {
        let download = Download::start(&self.aws, self.location(path), self.object(path), offset)?;
        Ok(Box::new(download.ok_or_else(|| self.missing(path))?))
    }
}

impl Store for Bucket {
    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.aws.wait(self.fetch(path, None))
    }

    fn create(&self, path: &str, bytes: u64) -> Result<Box<dyn Upload + '_>> {
        Ok(Box::new(BucketUpload::new(self, path, bytes)))
    }

    fn put(&self, path: &str, content: Bytes) -> Result<Written> {
        self.aws.wait(self.write(path, content, Some("*")))
    }

    fn commit(&self, path: &str, content: Bytes) -> Result<Written> {
        self.put(path, content)
    }

    fn replace(&self, path: &str, content: Bytes) -> Result<()> {
        self.aws.wait(self.write(path, content, None)).map(drop)
    }

    fn copy(&self, from: &str, to: &str) -> Result<()> {
        let source = format!("{}/{}", self.name, utf8_percent_encode(from, ESCAPED_IN_KEY));
        let copied = self.aws.wait(self.aws.s3.copy_object().bucket(&self.name).key(to).copy_source(source).send());
        copied.map(drop).map_err(|error| failure(format_args!("copy {}", self.location(from)), &error))
    }

    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{}/", folder.trim_end_matches('/')) };
        let mut pages = self.aws.s3.list_objects_v2().bucket(&self.name).prefix(prefix).into_paginator().send();
        let failed = |error| failure(format_args!("list {}", self.location(folder)), &error);
        let mut entries = Vec::new();
        while let Some(page) = self.aws.wait(pages.try_next()).map_err(failed)? {
            entries.extend(page.contents.into_iter().flatten().map(|object| Entry {
                path: object.key.unwrap_or_default(),
                bytes: object.size.unwrap_or_default() as u64,
                modified: time(object.last_modified),
            }));
        }
        Ok(entries)
    }

    fn delete(&self, paths: &[String]) -> Result<()> {
        for paths in paths.chunks(1000) {
            let doing = format!("delete {}", self.location(&paths[0]));
            let keys = paths.iter().map(|path| ObjectIdentifier::builder().key(path).build());
            let keys = Delete::builder().quiet(true).set_objects(Some(keys.collect::<Result<_, _>>().context(&doing)?));
            let request = self.aws.s3.delete_objects().bucket(&self.name).delete(keys.build().context(&doing)?);
            let reply = self.aws.wait(request.send()).map_err(|error| failure(&doing, &error))?;
            if let Some(kept) = reply.errors().first() {
                let (path, cause) = (kept.key().unwrap_or_default(), kept.message().unwrap_or_default());
                return Err(Error::transient(format!("cannot delete {}: {cause}", self.location(path))));
            }
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn location(&self, path: &str) -> String {
        format!("s3://{}/{path}", self.name)
    }
}
