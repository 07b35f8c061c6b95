//! Deletion vectors: the rows of a file that are no longer in the table, in Delta's on-disk format.

use landfall_domain::{Context, Error, Result};
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::actions::Descriptor;
use crate::{DataFile, Table, stats};

const FILE_VERSION: u8 = 1;
/// The magic number, then a count of one bitmap, whose upper 32 bits are zero.
const OPENING: [u8; 16] = [0xd1, 0xd3, 0x39, 0x64, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

fn file_name(id: Uuid) -> String {
    format!("deletion_vector_{id}.bin")
}

impl Descriptor {
    pub(crate) fn file_name(&self) -> Result<String> {
        let id = z85::decode(&self.path_or_inline_dv).ok().and_then(|bytes| Uuid::from_slice(&bytes).ok());
        id.map(file_name).ok_or_else(|| Error::failed(format!("`{}` names no deletion vector", self.path_or_inline_dv)))
    }
}

impl Table {
    /// The rows of `file` that are masked.
    pub fn dead_rows(&self, file: &DataFile) -> Result<RoaringBitmap> {
        let Some(vector) = &file.deletion_vector else { return Ok(RoaringBitmap::new()) };
        let (path, start) = (self.path(&vector.file_name()?), u64::from(vector.offset) + 4);
        let content = self.store.get_range(&path, start..start + u64::from(vector.size_in_bytes) + 4)?;
        let (data, checksum) = content.split_at(vector.size_in_bytes as usize);
        let bitmap = data.strip_prefix(&OPENING).filter(|_| checksum == crc32fast::hash(data).to_be_bytes());
        let bitmap = bitmap.ok_or_else(|| Error::failed(format!("{} is damaged", self.store.location(&path))))?;
        RoaringBitmap::deserialize_from(bitmap).context(self.store.location(&path))
    }

    /// Returns the files with exactly these rows masked. All the new vectors share one file.
    pub fn mask(&self, files: Vec<(DataFile, RoaringBitmap)>) -> Result<Vec<DataFile>> {
        let (id, mut content, mut masked) = (Uuid::new_v4(), vec![FILE_VERSION], Vec::new());
        for (mut file, mut dead) in files {
            file.deletion_vector = None;
            if !dead.is_empty() {
                dead.optimize();
                let mut data = OPENING.to_vec();
                dead.serialize_into(&mut data).context("writing a deletion vector")?;
                file.stats = stats::loosened(&file.stats)?;
                file.deletion_vector = Some(Descriptor {
                    storage_type: "u".into(),
                    path_or_inline_dv: z85::encode(id.as_bytes()),
                    offset: content.len() as u32,
                    size_in_bytes: data.len() as u32,
                    cardinality: dead.len() as u32,
                });
                content.extend((data.len() as u32).to_be_bytes());
                content.extend(&data);
                content.extend(crc32fast::hash(&data).to_be_bytes());
            }
            masked.push(file);
        }
        if content.len() > 1 {
            self.store.put(&self.path(&file_name(id)), content.into())?;
        }
        Ok(masked)
    }
}
