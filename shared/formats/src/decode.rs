//! Turns text in another encoding into UTF-8 as it is read.

use std::io::{self, BufRead, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

pub struct Utf8<R> {
    from: R,
    /// `None` once the text has ended.
    decoder: Option<Decoder>,
    decoded: io::Cursor<Vec<u8>>,
}

impl<R: BufRead> Utf8<R> {
    pub fn new(from: R, encoding: &'static Encoding) -> Self {
        Self { from, decoder: Some(encoding.new_decoder_with_bom_removal()), decoded: io::Cursor::default() }
    }
}

impl<R: BufRead> Read for Utf8<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.decoded.read(into)?;
            let (0, Some(decoder)) = (read, &mut self.decoder) else { return Ok(read) };
            let (input, output) = (self.from.fill_buf()?, self.decoded.get_mut());
            let last = input.is_empty();
            output.resize(input.len() * 3 + 16, 0);
            let (result, used, written) = decoder.decode_to_utf8_without_replacement(input, output, last);
            output.truncate(written);
            // No UTF-8 text holds this byte, so the usual check rejects the file and names the line.
            output.extend(matches!(result, DecoderResult::Malformed(..)).then_some(0xff));
            self.decoded.set_position(0);
            self.from.consume(used);
            if last {
                self.decoder = None;
            }
        }
    }
}
