//! Every file is a header and then checksummed frames. Numbers are little-endian.
//!
//! ```text
//! file:   "WEIR" | kind: 4 bytes | format version: u32 | CRC-32 of those
//! frame:  length: u64 | CRC-32 of the payload | CRC-32 of those and a salt | payload
//! ```
//!
//! A frame's header has its own checksum, so a damaged length is never believed. The log salts it
//! with the frame's offset, so that a frame inside a user's value is never taken for one of ours.

use std::path::Path;

use super::{File, IoContext, cut_short, damaged};
use crate::error::{Error, Result, SqlState};

pub const FORMAT_VERSION: u32 = 7;
pub const FILE_HEADER_BYTES: usize = 16;
pub const FRAME_HEADER_BYTES: usize = 16;

pub fn file_header(kind: &[u8; 4]) -> Vec<u8> {
    let mut header = [b"WEIR", kind, &FORMAT_VERSION.to_le_bytes()].map(|part| *part).concat();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    header
}

/// Gives the format version.
pub fn check_file_header(file: &dyn File, path: &Path, kind: &[u8; 4]) -> Result<u32> {
    let mut header = [0; FILE_HEADER_BYTES];
    file.read_at(0, &mut header).at(path, "read")?;
    check_header(&header, path, kind)
}

fn check_header(header: &[u8; FILE_HEADER_BYTES], path: &Path, kind: &[u8; 4]) -> Result<u32> {
    let [magic, found_kind, version, checksum] = header.as_chunks::<4>().0 else { unreachable!("four words") };
    if magic != b"WEIR" || found_kind != kind || *checksum != crc32fast::hash(&header[..12]).to_le_bytes() {
        return Err(damaged(path, "its header is wrong"));
    }
    match u32::from_le_bytes(*version) {
        // Each version has only added to what a manifest and the log can say.
        version @ 1..=FORMAT_VERSION => Ok(version),
        version => Err(Error::new(
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
            format!("file \"{}\" has format {version}, and this release reads up to {FORMAT_VERSION}", path.display()),
        )
        .with_hint("Open the directory with the release that wrote it, or a later one.")),
    }
}

/// A file of one frame.
pub fn wrap(kind: &[u8; 4], salt: u64, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<Vec<u8>> {
    let mut bytes = file_header(kind);
    append_salted_frame(&mut bytes, salt, write).map(|()| bytes)
}

/// The payload of such a file, which `path` names in an error.
pub fn unwrap<'a>(bytes: &'a [u8], path: &Path, kind: &[u8; 4], salt: u64) -> Result<&'a [u8]> {
    let (header, frame) = bytes.split_first_chunk().ok_or_else(|| cut_short(path))?;
    check_header(header, path, kind)?;
    payload(frame, salt).ok_or_else(|| damaged(path, "its checksum is wrong"))
}

/// Adds a frame whose payload is what `write` adds.
pub fn append_frame(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    append_salted_frame(out, 0, write)
}

pub fn append_salted_frame(out: &mut Vec<u8>, salt: u64, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = out.len();
    out.extend([0; FRAME_HEADER_BYTES]);
    write(out)?;
    let (header, payload) = out[start..].split_at_mut(FRAME_HEADER_BYTES);
    header[..8].copy_from_slice(&(payload.len() as u64).to_le_bytes());
    header[8..12].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
    let checksum = header_checksum(header, salt);
    header[12..].copy_from_slice(&checksum);
    Ok(())
}

fn header_checksum(header: &[u8], salt: u64) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&header[..12]);
    hasher.update(&salt.to_le_bytes());
    hasher.finalize().to_le_bytes()
}

/// The length of the payload that follows, if `bytes` starts with a sound header.
pub fn payload_len(bytes: &[u8], salt: u64) -> Option<usize> {
    let header = bytes.first_chunk::<FRAME_HEADER_BYTES>()?;
    (header[12..] == header_checksum(header, salt)).then_some(u64::from_le_bytes(*header.first_chunk()?) as usize)
}

/// The payload, if `bytes` starts with a whole, sound frame.
pub fn payload(bytes: &[u8], salt: u64) -> Option<&[u8]> {
    let payload = bytes.get(FRAME_HEADER_BYTES..)?.get(..payload_len(bytes, salt)?)?;
    (bytes[8..12] == crc32fast::hash(payload).to_le_bytes()).then_some(payload)
}

pub fn read_whole(file: &dyn File, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = vec![0; file.size().at(path, "read")? as usize];
    file.read_at(0, &mut bytes).at(path, "read")?;
    Ok(bytes)
}
