//! A store and a landing bucket in memory. The store forgets what was not synced when the power goes.

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use landfall_domain::{Error, Result, Time, now};
use landfall_store::{Entry, Lake, Landing, Notice, Readable, Sqlite, Store, Version, Written};

use crate::uploads::Upload;

struct File {
    content: Bytes,
    modified: Time,
    is_durable: bool,
}

#[derive(Default)]
pub struct Memory(Mutex<BTreeMap<String, File>>);

impl Memory {
    /// With `tears`, about half of the unsynced files keep their names and part of their bytes.
    pub fn cut_power(&self, tears: bool) {
        let mut files = self.0.lock().unwrap();
        files.retain(|_, file| file.is_durable || (tears && file.content.len().is_multiple_of(2)));
        files
            .values_mut()
            .filter(|file| !file.is_durable)
            .for_each(|file| file.content.truncate(file.content.len() / 2));
    }

    fn whole(&self, path: &str) -> Result<Bytes> {
        self.get(path)?.ok_or_else(|| Error::failed(format!("{path} is missing")))
    }
}

pub fn lake_in(raw: Arc<Memory>, tables: Arc<Memory>) -> Lake {
    Lake { raw, tables, ledger: Arc::new(Sqlite::open(Path::new(":memory:")).unwrap()) }
}

impl Readable for Memory {
    fn get_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let content = self.whole(path)?;
        let part = content.get(range.start as usize..range.end as usize).map(|part| content.slice_ref(part));
        part.ok_or_else(|| Error::failed(format!("{path} is too short")))
    }

    fn open(&self, path: &str, offset: u64) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Cursor::new(self.whole(path)?.slice(offset as usize..))))
    }
}

impl Store for Memory {
    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        Ok(self.0.lock().unwrap().get(path).map(|file| file.content.clone()))
    }

    fn create(&self, path: &str, _bytes: u64) -> Result<Box<dyn landfall_store::Upload + '_>> {
        Ok(Buffered::start(self, path))
    }

    fn put(&self, path: &str, content: Bytes) -> Result<Written> {
        let mut files = self.0.lock().unwrap();
        if files.contains_key(path) {
            return Ok(Written::Exists);
        }
        files.insert(path.to_owned(), File { content, modified: now(), is_durable: false });
        Ok(Written::Created)
    }

    fn commit(&self, path: &str, content: Bytes) -> Result<Written> {
        let written = self.put(path, content)?;
        self.sync().map(|()| written)
    }

    fn replace(&self, path: &str, content: Bytes) -> Result<()> {
        self.0.lock().unwrap().insert(path.to_owned(), File { content, modified: now(), is_durable: true });
        Ok(())
    }

    fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.put(to, self.whole(from)?).map(drop)
    }

    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let (files, inside) = (self.0.lock().unwrap(), format!("{folder}/"));
        let found = files.iter().filter(|(path, _)| folder.is_empty() || path.starts_with(&inside));
        Ok(found
            .map(|(path, file)| Entry { path: path.clone(), bytes: file.content.len() as u64, modified: file.modified })
            .collect())
    }

    fn delete(&self, paths: &[String]) -> Result<()> {
        self.0.lock().unwrap().retain(|path, _| !paths.contains(path));
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        self.0.lock().unwrap().values_mut().for_each(|file| file.is_durable = true);
        Ok(())
    }

    fn location(&self, path: &str) -> String {
        path.to_owned()
    }
}

/// An upload that is one `put` when it is finished.
pub struct Buffered<'a>(&'a dyn Store, String, Vec<u8>);

impl<'a> Buffered<'a> {
    pub fn start(store: &'a dyn Store, path: &str) -> Box<Self> {
        Box::new(Self(store, path.to_owned(), Vec::new()))
    }
}

impl Write for Buffered<'_> {
    fn write(&mut self, content: &[u8]) -> std::io::Result<usize> {
        self.2.write(content)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl landfall_store::Upload for Buffered<'_> {
    fn finish(self: Box<Self>) -> Result<Written> {
        self.0.put(&self.1, self.2.into())
    }
}

/// A versioned bucket, in which the first `landed` uploads have been made.
pub struct Bucket {
    pub uploads: Vec<Upload>,
    pub landed: AtomicUsize,
}

impl Bucket {
    fn named(&self, version: Option<&str>) -> Option<&Upload> {
        self.uploads.iter().find(|upload| Some(upload.version.name.as_str()) == version)
    }
}

impl Landing for Bucket {
    fn find(&self, notice: &Notice) -> Result<Option<Version>> {
        Ok(self.named(notice.version.as_deref()).map(|upload| upload.version.clone()))
    }

    fn list<'a>(&'a self, after: Option<&str>) -> Box<dyn Iterator<Item = Result<Vec<Version>>> + 'a> {
        let mut files: BTreeMap<&str, Vec<Version>> = BTreeMap::new();
        for Upload { version, .. } in &self.uploads[..self.landed.load(SeqCst)] {
            files.entry(&version.file).or_default().push(version.clone());
        }
        files.retain(|file, _| Some(*file) > after);
        Box::new(files.into_values().map(Ok))
    }

    fn open(&self, version: &Version, offset: u64) -> Result<Option<Box<dyn Read + Send>>> {
        let rest = |upload: &Upload| Box::new(Cursor::new(upload.content[offset as usize..].to_owned())) as _;
        Ok(self.named(Some(&version.name)).map(rest))
    }
}

#[test]
fn the_store_in_memory_keeps_the_store_contract() {
    landfall_store::contract::check_store(&Memory::default()).unwrap();
}
