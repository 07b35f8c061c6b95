//! Works out what a file is from its first bytes, unpacks it, and hands it to its format's reader.

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use landfall_domain::settings::{FileType, Source};
use landfall_domain::{Receipt, is_passed_over, limits};
use landfall_store::Readable;
use serde::{Deserialize, Serialize};
use zip::ZipArchive;
use zip::result::ZipError;

use crate::input::{Faultless, Input};
use crate::segment::Content;
use crate::{Position, ReadError, Result, Segment, parquet, rejected, stream, xlsx};

/// Archives within archives.
const DEPTH: usize = 3;
const ZIP: &[u8] = b"PK\x03\x04";
const EMPTY_ZIP: &[u8] = b"PK\x05\x06";
const UNREADABLE: [(&[u8], &str); 6] = [
    (b"\xd0\xcf\x11\xe0", "an old Excel file (.xls) or a workbook with a password. Save it as .xlsx or CSV"),
    (b"%PDF-", "a PDF. Export the data as CSV, JSON, Parquet or xlsx"),
    (b"BZh91AY", "a bzip2 archive. Pack it with gzip, zstd or zip"),
    (b"\xfd7zXZ\0", "an xz archive. Pack it with gzip, zstd or zip"),
    (b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive. Pack it with gzip, zstd or zip"),
    (b"Obj\x01", "an Avro file. Export the data as CSV, JSON, Parquet or xlsx"),
];

#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// Text is cut about this often.
    pub segment_bytes: usize,
    /// Start at this seekable segment of an earlier read.
    pub from: Option<Position>,
    /// Stop at the seekable segment that starts at this offset.
    pub until: Option<u64>,
}

/// What reading a file showed, apart from its rows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub recognised: Vec<String>,
    pub notes: Vec<String>,
}

impl Findings {
    /// Enough for any real file, and few enough for a ledger record.
    const MOST: usize = 40;

    pub fn recognise(&mut self, what: impl Into<String>) {
        Self::add(&mut self.recognised, what.into());
    }

    pub fn note(&mut self, what: impl Into<String>) {
        Self::add(&mut self.notes, what.into());
    }

    fn add(list: &mut Vec<String>, what: String) {
        if list.len() < Self::MOST && !list.contains(&what) {
            list.push(format!("{what:.500}"));
        }
    }
}

/// One read of one batch.
pub(crate) struct Reading<'a> {
    pub source: &'a Source,
    pub options: Options,
    pub findings: Findings,
    /// The line on which the next file starts. A zip's members are numbered as if they were one file.
    pub next_line: u64,
    /// How far the batch may expand.
    pub limit: u64,
    member: Option<(Arc<str>, u64)>,
    emit: &'a mut dyn FnMut(Segment) -> Result<()>,
}

impl Reading<'_> {
    pub fn emit(&mut self, start: Position, seekable: bool, content: Content) -> Result<()> {
        (self.emit)(Segment { start, seekable, member: self.member.clone(), content })
    }
}

/// Passes the batch's segments to `emit`, in order.
pub fn read(
    raw: Arc<dyn Readable>,
    receipt: &Receipt,
    source: &Source,
    options: Options,
    emit: &mut dyn FnMut(Segment) -> Result<()>,
) -> Result<Findings> {
    let limit = limits::decompressed_bytes(receipt.bytes);
    let mut reading =
        Reading { source, options, findings: Findings::default(), next_line: 1, limit, member: None, emit };
    let input = Input::Raw { store: raw.clone(), path: receipt.raw.clone(), bytes: receipt.bytes };
    let file = File { name: &receipt.file.to_lowercase(), depth: 0, input: Some(input), expanded: &Cell::new(0) };
    file.read(&mut Faultless(raw.open(&receipt.raw, 0)?), &mut reading)?;
    Ok(reading.findings)
}

/// The batch's file, or one that was packed in it.
struct File<'a> {
    /// In lower case.
    name: &'a str,
    depth: usize,
    input: Option<Input>,
    /// Bytes unpacked so far from the whole batch.
    expanded: &'a Cell<u64>,
}

impl File<'_> {
    fn read(self, from: &mut dyn Read, reading: &mut Reading<'_>) -> Result<()> {
        let mut magic = Vec::new();
        from.take(8).read_to_end(&mut magic)?;
        let mut from = magic.chain(from);
        let declared = reading.source.format.file_type;
        match magic.as_slice() {
            [0x1f, 0x8b, ..] => {
                reading.findings.recognise("gzip");
                let name = self.name.trim_end_matches(".gzip").trim_end_matches(".gz");
                let unpacked = flate2::bufread::MultiGzDecoder::new(BufReader::with_capacity(128 << 10, from));
                self.read_packed(name, unpacked, reading)
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                reading.findings.recognise("zstd");
                self.read_packed(
                    self.name.trim_end_matches(".zstd").trim_end_matches(".zst"),
                    zstd::Decoder::new(from)?,
                    reading,
                )
            }
            magic if magic.starts_with(ZIP) || magic.starts_with(EMPTY_ZIP) => {
                self.read_zip(&self.whole(from)?, reading)
            }
            // A text file could start with these letters, but not with a control byte after them.
            [b'P', b'A', b'R', b'1', next, ..] if *next < b' ' && !b"\t\r\n".contains(next) => {
                parquet::read(&self.whole(from)?, self.depth == 0, reading)
            }
            magic if let Some((_, what)) = UNREADABLE.iter().find(|(start, _)| magic.starts_with(start)) => {
                rejected(format!("it is {what}"))
            }
            [_, ..] if matches!(declared, Some(FileType::Parquet | FileType::Xlsx)) => {
                rejected("it is not the kind of file that `format.type` names")
            }
            _ => stream::read(&mut from, self.name, self.input.as_ref(), reading),
        }
    }

    fn whole(&self, from: impl Read) -> Result<Input> {
        self.input.clone().map_or_else(|| Input::unpack(from), Ok)
    }

    fn read_packed(&self, name: &str, unpacked: impl Read, reading: &mut Reading<'_>) -> Result<()> {
        if self.depth >= DEPTH {
            return rejected(format!("it is packed more than {DEPTH} times, which is the limit"));
        }
        let mut limited = Limited { from: unpacked, expanded: self.expanded, limit: reading.limit };
        File { name, depth: self.depth + 1, input: None, expanded: self.expanded }.read(&mut limited, reading)
    }

    fn read_zip(&self, input: &Input, reading: &mut Reading<'_>) -> Result<()> {
        let mut archive = ZipArchive::new(input.seekable())?;
        if archive.decompressed_size().is_some_and(|bytes| bytes > reading.limit.into()) {
            return rejected(expands_too_far(reading.limit));
        }
        if archive.index_for_name("xl/workbook.xml").is_some() {
            return xlsx::read(input, reading);
        }
        reading.findings.recognise("zip");
        let mut names =
            archive.file_names().zip(0..).map(|(name, n)| Ok((name?.into_owned(), n))).collect::<Result<Vec<_>>>()?;
        if names.iter().any(|(name, _)| ["content.xml", "[Content_Types].xml"].contains(&name.as_str())) {
            return rejected("it is an office document, but not an .xlsx workbook. Save it as .xlsx or CSV");
        }
        names.retain(|(name, _)| !is_passed_over(name.trim_start_matches("./")));
        names.sort();
        let (data, others): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|(name, _)| may_be_data(&name.to_lowercase()));
        for (name, _) in &others {
            reading.findings.note(format!("{name} in the zip is not a data file, and was not read"));
        }
        if data.is_empty() && !others.is_empty() {
            return rejected("the zip holds no CSV, JSON, Parquet or xlsx file");
        }
        for (name, index) in &data {
            if data.len() > 1 {
                reading.member = Some((name.as_str().into(), reading.next_line));
                reading.findings.recognise(format!("{name} from line {}", reading.next_line));
            }
            self.read_packed(&name.to_lowercase(), archive.by_index(*index)?, reading).map_err(
                |error| match error {
                    ReadError::Rejected(reason) => ReadError::Rejected(format!("{name}: {reason}")),
                    other => other,
                },
            )?;
        }
        Ok(())
    }
}

fn may_be_data(name: &str) -> bool {
    const DOCUMENTS: [&str; 12] =
        ["pdf", "md", "html", "htm", "xml", "doc", "docx", "rtf", "png", "jpg", "md5", "sha256"];
    let name = name.rsplit('/').next().unwrap_or(name);
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    let prose = ["readme", "license", "licence"].contains(&stem) && ["", "txt"].contains(&extension);
    !prose && !DOCUMENTS.contains(&extension)
}

impl From<ZipError> for ReadError {
    fn from(error: ZipError) -> Self {
        match error {
            ZipError::Io(error) => error.into(),
            ZipError::InvalidArchive(_) => io::Error::other(error).into(),
            other => {
                Self::Rejected(format!("the zip cannot be opened ({other}). Pack it with deflate and no password"))
            }
        }
    }
}

pub(crate) fn expands_too_far(limit: u64) -> String {
    format!("it expands to more than {} MB, which is the limit for a file of its size. Send it unpacked", limit >> 20)
}

struct Limited<'a, R> {
    from: R,
    expanded: &'a Cell<u64>,
    limit: u64,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = self.from.read(into)?;
        self.expanded.update(|bytes| bytes + read as u64);
        if self.expanded.get() > self.limit {
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, expands_too_far(self.limit)));
        }
        Ok(read)
    }
}
