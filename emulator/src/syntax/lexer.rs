//! Splits PTX into words and punctuation.

/// A word (a name, a number, a directive, or an opcode with its modifiers), a string, or one punctuation mark.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    pub line: u32,
}

/// The rest of a comment that starts like this is code to the emulator alone.
const EMULATOR_ONLY: &[u8] = b"// emulator:";

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.') || !byte.is_ascii()
}

pub(super) fn tokens(text: &str) -> Vec<Token<'_>> {
    let bytes = text.as_bytes();
    let past = |from: usize, end: &str| text[from..].find(end).map_or(text.len(), |at| from + at + end.len());
    let (mut tokens, mut at, mut line) = (Vec::with_capacity(text.len() / 4), 0, 1);
    while at < bytes.len() {
        let start = at;
        match bytes[at..] {
            [b'\n', ..] => (at, line) = (at + 1, line + 1),
            [b' ' | b'\t' | b'\r' | 0, ..] => at += 1,
            _ if bytes[at..].starts_with(EMULATOR_ONLY) => at += EMULATOR_ONLY.len(),
            [b'/', b'/', ..] => (at, line) = (past(at, "\n"), line + 1),
            [b'/', b'*', ..] => {
                at = past(at + 2, "*/");
                line += text[start..at].matches('\n').count() as u32;
            }
            _ => {
                at = match bytes[at] {
                    b'"' => past(at + 1, "\""),
                    first if is_word(first) => word_end(bytes, at),
                    _ => at + 1,
                };
                tokens.push(Token { text: &text[start..at], line });
            }
        }
    }
    tokens
}

fn word_end(bytes: &[u8], start: usize) -> usize {
    let is_decimal = |word: &[u8]| !word.is_empty() && word.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.'));
    let mut at = start;
    loop {
        match bytes[at..] {
            [b'e' | b'E', b'+' | b'-', ..] if is_decimal(&bytes[start..at]) => at += 2,
            [b':', b':', ..] => at += 2,
            [byte, ..] if is_word(byte) => at += 1,
            _ => return at,
        }
    }
}
