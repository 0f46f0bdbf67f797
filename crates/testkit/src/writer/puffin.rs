//! Deletion vectors.

use roaring::RoaringTreemap;
use serde_json::json;

const FILE_MAGIC: &[u8] = b"PFA1";
const VECTOR_MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];
const ROW_POSITION_FIELD_ID: i32 = i32::MAX - 2;

/// One Puffin file with a vector for each data file, and the offset and length of each vector.
pub(super) fn encode<'a>(vectors: impl Iterator<Item = (&'a str, &'a RoaringTreemap)>) -> (Vec<u8>, Vec<(i64, i64)>) {
    let (mut file, mut blobs, mut places) = (FILE_MAGIC.to_vec(), Vec::new(), Vec::new());
    for (data_file, positions) in vectors {
        let mut vector = VECTOR_MAGIC.to_vec();
        positions.serialize_into(&mut vector).expect("memory takes any write");
        let offset = file.len();
        file.extend((vector.len() as u32).to_be_bytes());
        file.extend(&vector);
        file.extend(crc32fast::hash(&vector).to_be_bytes());
        let length = file.len() - offset;
        places.push((offset as i64, length as i64));
        blobs.push(json!({
            "type": "deletion-vector-v1", "fields": [ROW_POSITION_FIELD_ID], "snapshot-id": -1, "sequence-number": -1,
            "offset": offset, "length": length,
            "properties": {"referenced-data-file": data_file, "cardinality": positions.len().to_string()},
        }));
    }
    let (footer, flags) = (json!({"blobs": blobs}).to_string(), [0; 4]);
    file.extend([FILE_MAGIC, footer.as_bytes(), &(footer.len() as u32).to_le_bytes(), &flags, FILE_MAGIC].concat());
    (file, places)
}
