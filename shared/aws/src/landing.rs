//! The landing bucket. Events and sweeps both learn of a version from a listing, so both give it the same arrival.

use std::io::Read;

use aws_sdk_s3::types::ObjectVersion;
use itertools::Itertools;
use landfall_domain::Result;
use landfall_store::{Landing, Notice, Store, Version};

use crate::bucket::time;
use crate::client::failure;
use crate::download::Download;
use crate::{Aws, Bucket};

/// S3's id for a version that was written while versioning was off.
pub(crate) const UNVERSIONED: &str = "null";

pub struct LandingBucket {
    pub(crate) bucket: Bucket,
    /// Empty, or a folder with its last `/`.
    pub(crate) prefix: String,
}

impl LandingBucket {
    pub fn new(aws: &Aws, name: &str, prefix: &str) -> Self {
        Self { bucket: Bucket::new(aws, name), prefix: prefix.to_owned() }
    }

    /// The versions of the files that start with `start`, by file and then newest first. Pages are read as needed.
    fn versions(&self, start: &str, after: Option<&str>, page: i32) -> impl Iterator<Item = Result<Version>> + use<'_> {
        let Bucket { aws, name } = &self.bucket;
        let request =
            aws.s3.list_object_versions().bucket(name).prefix(format!("{}{start}", self.prefix)).max_keys(page);
        let mut markers = Some((after.map(|file| format!("{}{file}", self.prefix)), None));
        let pages = std::iter::from_fn(move || {
            let (key, version) = markers.take()?;
            let reply = aws.wait(request.clone().set_key_marker(key).set_version_id_marker(version).send());
            Some(
                reply
                    .map_err(|error| failure(format_args!("list {}", self.bucket.location(&self.prefix)), &error))
                    .map(|page| {
                        markers = (page.is_truncated == Some(true))
                            .then_some((page.next_key_marker, page.next_version_id_marker));
                        page.versions.unwrap_or_default()
                    }),
            )
        });
        pages.flatten_ok().map_ok(|listed| self.version(listed))
    }

    fn version(&self, listed: ObjectVersion) -> Version {
        let (key, arrived_at) = (listed.key().unwrap_or_default(), time(listed.last_modified));
        let name = match listed.version_id() {
            Some(id) if id != UNVERSIONED => id.to_owned(),
            _ => format!("{}@{}", listed.e_tag().unwrap_or_default().trim_matches('"'), arrived_at.timestamp_micros()),
        };
        let file = key.strip_prefix(&self.prefix).unwrap_or(key).to_owned();
        Version { file, name, arrived_at, ordinal: 0, bytes: listed.size.unwrap_or_default() as u64 }
    }
}

/// Counts into `version.ordinal` the versions that follow it in a listing with the same arrival.
fn with_ordinal<'a>(mut version: Version, older: impl IntoIterator<Item = &'a Version>) -> Version {
    let tied = older.into_iter().take_while(|older| older.arrived_at == version.arrived_at).count();
    version.ordinal = tied.try_into().unwrap_or(u16::MAX);
    version
}

impl Landing for LandingBucket {
    fn find(&self, notice: &Notice) -> Result<Option<Version>> {
        // A key sorts before every other key that starts with it.
        self.versions(&notice.file, None, 50).process_results(|versions| {
            let mut versions = versions.take_while(|version| version.file == notice.file);
            let found = versions.find(|version| notice.names(&version.name))?;
            let tied: Vec<_> = versions.take_while(|older| older.arrived_at == found.arrived_at).collect();
            Some(with_ordinal(found, &tied))
        })
    }

    fn list<'a>(&'a self, after: Option<&str>) -> Box<dyn Iterator<Item = Result<Vec<Version>>> + 'a> {
        let files =
            self.versions("", after, 1000).map_ok(|version| vec![version]).coalesce(|this, next| match (this, next) {
                (Ok(mut this), Ok(next)) if this[0].file == next[0].file => {
                    this.extend(next);
                    Ok(Ok(this))
                }
                // The file's versions may go on in the page that failed.
                (Ok(_), Err(error)) => Ok(Err(error)),
                apart => Err(apart),
            });
        Box::new(files.map_ok(|all| (0..all.len()).map(|n| with_ordinal(all[n].clone(), &all[n + 1..])).collect()))
    }

    fn open(&self, version: &Version, offset: u64) -> Result<Option<Box<dyn Read + Send>>> {
        let key = format!("{}{}", self.prefix, version.file);
        let request = match version.name.split_once('@') {
            Some((tag, _)) => self.bucket.object(&key).version_id(UNVERSIONED).if_match(format!("\"{tag}\"")),
            None => self.bucket.object(&key).version_id(&version.name),
        };
        let download = Download::start(&self.bucket.aws, self.bucket.location(&key), request, offset)?;
        Ok(download.map(|download| Box::new(download) as _))
    }
}
