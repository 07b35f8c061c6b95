//! A store in a local folder. A file is written under a temporary name, then renamed without overwriting.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use landfall_domain::{Context, Error, Result};
use tempfile::NamedTempFile;

use crate::direct::Direct;
use crate::dirty::Dirty;
use crate::{Entry, Readable, Store, Upload, Written};

const SCRATCH: &str = ".tmp";

pub struct Folder {
    root: PathBuf,
    mode: u32,
    dirty: Arc<Dirty>,
}

impl Folder {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), mode: 0o666, dirty: Arc::default() }
    }

    /// Files get no write permission.
    pub fn read_only(self) -> Self {
        Self { mode: 0o444, ..self }
    }

    /// Removes what an interrupted process left half-written, and makes durable what it finished but never synced,
    /// since the next one will take that as done. Nothing else may be writing.
    pub fn recover(&self) -> Result<()> {
        let left = self.list(SCRATCH)?.into_iter().map(|entry| entry.path);
        self.delete(&left.collect::<Vec<_>>())?;
        let folders = walkdir::WalkDir::new(&self.root).into_iter().filter_entry(|entry| entry.file_type().is_dir());
        self.dirty.add(folders.flatten().map(walkdir::DirEntry::into_path));
        self.sync()
    }

    fn temporary(&self) -> io::Result<NamedTempFile> {
        // Making a file locks its folder, so each thread has its own.
        let scratch = self.root.join(SCRATCH).join(rayon::current_thread_index().unwrap_or(0).to_string());
        let mut builder = tempfile::Builder::new();
        builder.permissions(Permissions::from_mode(self.mode));
        self.in_folder(&scratch, || builder.tempfile_in(&scratch))
    }

    fn temporary_with(&self, content: &[u8]) -> io::Result<NamedTempFile> {
        let mut file = self.temporary()?;
        file.as_file_mut().write_all(content)?;
        Ok(file)
    }

    /// Runs `action`, which needs `folder`, and makes the folder if it turns out to be missing.
    fn in_folder<T>(&self, folder: &Path, mut action: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match action() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
                fs::create_dir_all(folder)?;
                self.dirty.add(folder.ancestors().take(missing + 1).map(Path::to_owned));
                action()
            }
            done => done,
        }
    }

    /// Gives `from` the new name `path`. The folder's entry is left for the next sync.
    fn link(&self, from: &Path, path: &str) -> io::Result<Written> {
        let target = self.root.join(path);
        let folder = target.parent().unwrap_or(&self.root);
        let written = match self.in_folder(folder, || fs::hard_link(from, &target)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Written::Exists,
            linked => linked.map(|()| Written::Created)?,
        };
        self.dirty.add([folder.to_owned()]);
        Ok(written)
    }

    fn publish(&self, file: &NamedTempFile, path: &str) -> io::Result<Written> {
        let written = self.link(file.path(), path)?;
        // A file that exists may be one that an interrupted run never synced.
        self.dirty.add([self.root.join(path)]);
        Ok(written)
    }

    fn failed(&self, verb: &'static str, path: &str) -> impl Fn(io::Error) -> Error {
        move |error| Error::failed(format!("cannot {verb} {}: {error}", self.location(path)))
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Readable for Folder {
    fn get_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let wanted = range.end - range.start;
        let read = || {
            let mut file = File::open(self.root.join(path))?;
            file.seek(SeekFrom::Start(range.start))?;
            let mut content = Vec::with_capacity(wanted as usize);
            if file.take(wanted).read_to_end(&mut content)? as u64 != wanted {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            Ok(content.into())
        };
        read().map_err(self.failed("read", path))
    }

    fn open(&self, path: &str, offset: u64) -> Result<Box<dyn Read + Send>> {
        let mut file = File::open(self.root.join(path)).map_err(self.failed("read", path))?;
        file.seek(SeekFrom::Start(offset)).map_err(self.failed("read", path))?;
        Ok(Box::new(file))
    }
}

impl Store for Folder {
    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        unless_missing(fs::read(self.root.join(path)).map(Bytes::from)).map_err(self.failed("read", path))
    }

    fn create(&self, path: &str, bytes: u64) -> Result<Box<dyn Upload + '_>> {
        let file = self.temporary().map_err(self.failed("write", path))?;
        Ok(Box::new(FolderUpload {
            folder: self,
            path: path.to_owned(),
            direct: Direct::ask(file.as_file(), bytes),
            file,
        }))
    }

    fn put(&self, path: &str, content: Bytes) -> Result<Written> {
        let written = self.temporary_with(&content).and_then(|file| self.publish(&file, path));
        written.inspect(|_| self.dirty.wrote(&self.root.join(path), content.len())).map_err(self.failed("write", path))
    }

    fn commit(&self, path: &str, content: Bytes) -> Result<Written> {
        let file = self.temporary_with(&content).map_err(self.failed("write", path))?;
        self.dirty.add([file.path().to_owned()]);
        self.sync()?;
        let written = self.link(file.path(), path).map_err(self.failed("write", path))?;
        drop(file);
        self.sync().map(|()| written)
    }

    fn replace(&self, path: &str, content: Bytes) -> Result<()> {
        let target = self.root.join(path);
        let replace = || {
            let file = self.temporary_with(&content)?;
            file.as_file().sync_data()?;
            self.in_folder(target.parent().unwrap_or(&self.root), || fs::rename(file.path(), &target))
        };
        replace().map_err(self.failed("write", path))
    }

    fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.link(&self.root.join(from), to).map(drop).map_err(|error| {
            Error::failed(format!("cannot link {} to {}: {error}", self.location(from), self.location(to)))
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let (top, mut entries) = (self.root.join(folder), Vec::new());
        let outside_scratch = |entry: &walkdir::DirEntry| entry.depth() == 0 || entry.file_name() != SCRATCH;
        for found in walkdir::WalkDir::new(&top).into_iter().filter_entry(outside_scratch) {
            let found = found.and_then(|found| Ok((found.metadata()?, found)));
            let Some((metadata, found)) = (match found {
                Err(error) if error.io_error().is_some_and(|io| io.kind() == ErrorKind::NotFound) => None,
                other => Some(other.context(format_args!("cannot list {}", top.display()))?),
            }) else {
                continue;
            };
            if let (true, Ok(path)) = (metadata.is_file(), found.path().strip_prefix(&self.root)) {
                let modified = metadata.modified().map_err(self.failed("list", folder))?.into();
                entries.push(Entry { path: path.to_string_lossy().into_owned(), bytes: metadata.len(), modified });
            }
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    fn delete(&self, paths: &[String]) -> Result<()> {
        let delete =
            |path: &String| unless_missing(fs::remove_file(self.root.join(path))).map_err(self.failed("delete", path));
        paths.iter().try_for_each(|path| delete(path).map(drop))
    }

    fn sync(&self) -> Result<()> {
        self.dirty.sync().map_err(self.failed("sync", ""))
    }

    fn location(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }

    fn is_local(&self) -> bool {
        true
    }
}

struct FolderUpload<'a> {
    folder: &'a Folder,
    path: String,
    file: NamedTempFile,
    direct: Direct,
}

impl Write for FolderUpload<'_> {
    fn write(&mut self, content: &[u8]) -> io::Result<usize> {
        let bytes = self.direct.write(self.file.as_file(), content)?;
        if !self.direct.0 {
            self.folder.dirty.wrote(self.file.path(), bytes);
        }
        Ok(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for FolderUpload<'_> {
    fn finish(self: Box<Self>) -> Result<Written> {
        self.folder.publish(&self.file, &self.path).map_err(self.folder.failed("write", &self.path))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_folder_keeps_the_store_contract() {
        let root = tempfile::tempdir().unwrap();
        crate::contract::check_store(&super::Folder::new(root.path().join("lake"))).unwrap();
    }
}
