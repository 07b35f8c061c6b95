//! Gives each sample file a source, and a place in landing that no other file has.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;
use landfall_domain::{Context, Error, Result, is_passed_over};

use crate::names;

#[derive(Debug)]
pub struct Sample {
    pub source: String,
    pub from: PathBuf,
    /// The path under landing.
    pub file: String,
}

pub fn place(landing: &Path, inputs: &[PathBuf]) -> Result<Vec<Sample>> {
    let found: Vec<PathBuf> = inputs.iter().map(|input| files_in(input)).flatten_ok().collect::<Result<_>>()?;
    let found: Vec<PathBuf> = found.into_iter().unique().collect();
    let sources = names::sources_of(&found);
    let namesakes = sources.iter().zip(&found).into_group_map_by(|&(source, from)| (source, from.file_name()));
    let real_landing = landing.canonicalize().ok();
    let sample = |(source, from): (&String, &PathBuf)| {
        let landed = real_landing.as_ref().and_then(|landing| from.strip_prefix(landing).ok()?.to_str());
        if let Some((folder, file)) = landed.and_then(|file| Some((file.split_once('/')?.0, file)))
            && names::source(folder).as_deref() == Some(folder)
        {
            return Ok(Sample { source: folder.to_owned(), from: from.clone(), file: file.to_owned() });
        }
        let others = namesakes[&(source, from.file_name())].iter().map(|(_, other)| other.as_path());
        let file = format!("{source}/{}", distinct_ending(from, others));
        let target = landing.join(&file);
        if is_passed_over(&file) {
            let problem = "is named like a hidden or half-written file, which is never loaded. Rename it";
            return Err(Error::settings(format!("{} {problem}", from.display())));
        }
        if target.symlink_metadata().is_ok() && !have_same_bytes(from, &target).context(target.display())? {
            let problem = "is already there with other content, and `init` never overwrites";
            return Err(Error::settings(format!("{} {problem}", target.display())));
        }
        Ok(Sample { source: source.clone(), from: from.clone(), file })
    };
    let samples: Vec<Sample> = sources.iter().zip(&found).map(sample).collect::<Result<_>>()?;
    match samples.iter().duplicates_by(|sample| &sample.file).next() {
        Some(second) => Err(Error::settings(format!("two samples would both be landing/{}. Rename one", second.file))),
        None => Ok(samples),
    }
}

/// A file itself, or the data files anywhere in a folder. The paths are absolute, and keep the files' own names.
fn files_in(input: &Path) -> Result<Vec<PathBuf>> {
    let wrong = |problem: &dyn std::fmt::Display| Error::settings(format!("{}: {problem}", input.display()));
    let kind = input.metadata().map_err(|error| wrong(&error))?;
    if kind.is_file() {
        File::open(input).map_err(|error| wrong(&error))?;
        let folder = Path::new(".").join(input).with_file_name("").canonicalize().map_err(|error| wrong(&error))?;
        return Ok(vec![folder.join(input.file_name().unwrap_or_default())]);
    }
    let wanted =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !is_passed_over(&entry.file_name().to_string_lossy());
    let walk = walkdir::WalkDir::new(input.canonicalize().map_err(|error| wrong(&error))?).sort_by_file_name();
    let paths = walk.into_iter().filter_entry(wanted).map_ok(walkdir::DirEntry::into_path);
    let files = paths.filter_ok(|path| path.is_file() && names::is_data_file(path));
    let files: Vec<PathBuf> = files.collect::<Result<_, _>>().map_err(|error| wrong(&error))?;
    if files.is_empty() { Err(wrong(&"it is neither a file, nor a folder with data files in it")) } else { Ok(files) }
}

/// The end of `path`, from where it parts from its namesakes: `2023-09/listings.csv` beside `2023-12/listings.csv`.
fn distinct_ending<'a>(path: &Path, namesakes: impl Iterator<Item = &'a Path>) -> String {
    let parts: Vec<Component<'_>> = path.components().collect();
    let shared = namesakes.map(|other| other.components().zip(&parts).take_while(|(a, b)| a == *b).count());
    let ending = &parts[shared.min().unwrap_or(0).min(parts.len() - 1)..];
    ending.iter().map(|part| part.as_os_str().to_string_lossy()).join("/")
}

fn have_same_bytes(one: &Path, other: &Path) -> std::io::Result<bool> {
    let bytes = |path| File::open(path).map(|file| BufReader::new(file).bytes().map(Result::ok));
    Ok(one.metadata()?.len() == other.metadata()?.len() && bytes(one)?.eq(bytes(other)?))
}
