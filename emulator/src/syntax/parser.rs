//! Recursive descent over the tokens.

use super::lexer::{Token, tokens};
use super::{Bounds, Function, Instruction, Operand, Statement, Unit, Variable};
use crate::program::Origin;
use crate::types::{Space, Type};
use crate::{Fault, FaultKind};

const MAX_NESTING: u32 = 64;

pub(crate) fn parse(text: &str) -> Result<Unit<'_>, Fault> {
    Parser { tokens: tokens(text), at: 0, depth: 0, origin: Origin::default() }.unit()
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    at: usize,
    depth: u32,
    /// What the last `.loc` of this function said.
    origin: Origin,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a str {
        self.tokens.get(self.at).map_or("", |token| token.text)
    }

    fn line(&self) -> u32 {
        self.tokens.get(self.at).or(self.tokens.last()).map_or(1, |token| token.line)
    }

    fn unexpected<T>(&self, wanted: &str) -> Result<T, Fault> {
        let found = if self.peek().is_empty() { "the end".to_owned() } else { format!("`{}`", self.peek()) };
        Err(Fault::new(FaultKind::InvalidPtx, format!("line {}: expected {wanted}, found {found}", self.line())))
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.peek() == text;
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Result<(), Fault> {
        if self.eat(text) { Ok(()) } else { self.unexpected(&format!("`{text}`")) }
    }

    /// Takes the next token if `read` makes something of it.
    fn take<T>(&mut self, wanted: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T, Fault> {
        let Some(value) = read(self.peek()) else { return self.unexpected(wanted) };
        self.at += 1;
        Ok(value)
    }

    fn name(&mut self) -> Result<&'a str, Fault> {
        self.take("a name", |text| text.starts_with(|c: char| c.is_alphabetic() || "_$%".contains(c)).then_some(text))
    }

    fn count(&mut self) -> Result<u32, Fault> {
        self.take("a count", |text| integer(text)?.try_into().ok())
    }

    fn skip_line(&mut self) {
        let line = self.line();
        self.at += self.tokens[self.at..].iter().take_while(|token| token.line == line).count();
    }

    fn skip_past(&mut self, end: &str) -> Result<(), Fault> {
        self.at += self.tokens[self.at..].iter().take_while(|token| token.text != end).count();
        self.expect(end)
    }

    /// Items with commas between them, up to and including `end`.
    fn list<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() && !self.eat(",") {
                return self.unexpected(&format!("`,` or `{end}`"));
            }
            items.push(self.nested(&item)?);
        }
        Ok(items)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        if self.depth == MAX_NESTING {
            return self.unexpected("shallower nesting");
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    fn unit(&mut self) -> Result<Unit<'a>, Fault> {
        let mut unit = Unit::default();
        loop {
            match self.peek() {
                "" => return Ok(unit),
                ".version" => self.at = (self.at + 2).min(self.tokens.len()),
                ".address_size" => self.expect(".address_size").and_then(|()| self.expect("64"))?,
                ".file" => unit.files.push(self.file()?),
                ".section" => self.skip_past("}")?,
                ".pragma" => self.skip_past(";")?,
                ".visible" | ".extern" | ".weak" | ".common" => self.at += 1,
                ".target" => {
                    self.at += 1;
                    unit.target = self.name()?;
                    while self.eat(",") {
                        self.name()?;
                    }
                }
                ".entry" | ".func" => unit.functions.extend(self.function()?),
                _ => {
                    unit.variables.push(self.variable()?);
                    self.expect(";")?;
                }
            }
        }
    }

    fn file(&mut self) -> Result<(u32, &'a str), Fault> {
        let start = self.at;
        self.at += 1;
        let file = (self.count()?, self.take("a file name", |text| text.strip_prefix('"')?.strip_suffix('"'))?);
        self.at = start;
        self.skip_line();
        Ok(file)
    }

    fn location(&mut self) -> Result<(), Fault> {
        let start = self.at;
        self.at += 1;
        self.origin = match (self.count()?, self.count()?, self.count()?) {
            (_, 0, _) => Origin { is_guess: true, ..self.origin },
            (file, line, column) => Origin { file, line, column, is_guess: false },
        };
        self.at = start;
        self.skip_line();
        Ok(())
    }

    fn variable(&mut self) -> Result<Variable<'a>, Fault> {
        let space = self.take("a declaration", |text| Space::named(text.strip_prefix('.')?))?;
        let (mut alignment, mut element, mut count) = (None, None, 1);
        while let Some(word) = self.peek().strip_prefix('.') {
            self.at += 1;
            match word {
                // After the type, `.ptr`, a space and `.align` describe what a parameter points to.
                _ if element.is_some() && word.ends_with("align") => drop(self.count()?),
                _ if element.is_some() => {}
                "align" => alignment = Some(self.take("a power of two", |text| integer(text).filter(is_alignment))?),
                "v2" => count = 2,
                "v4" => count = 4,
                _ => element = Type::named(word),
            }
        }
        let Some(element) = element else { return self.unexpected("a type") };
        let mut bytes = u64::from(element.bytes()) * count;
        let (name, alignment) = (self.name()?, alignment.unwrap_or(bytes));
        while self.eat("[") {
            bytes = if self.peek() == "]" { 0 } else { bytes.saturating_mul(self.count()?.into()) };
            self.expect("]")?;
        }
        if bytes > u32::MAX.into() {
            return self.unexpected("a variable below 4 GiB");
        }
        let initial = match self.eat("=").then(|| self.operand()).transpose()? {
            Some(Operand::List(values)) => values,
            value => value.into_iter().collect(),
        };
        let bytes = bytes.max(initial.len() as u64 * u64::from(element.bytes()));
        Ok(Variable { name, space, element, alignment, bytes, initial })
    }

    /// A definition, or nothing for a declaration.
    fn function(&mut self) -> Result<Option<Function<'a>>, Fault> {
        let mut function = Function { is_entry: self.peek() == ".entry", ..Function::default() };
        (self.at, self.origin) = (self.at + 1, Origin::default());
        if self.eat("(") {
            function.results = self.list(")", Self::variable)?;
        }
        function.name = self.name()?;
        if self.eat("(") {
            function.parameters = self.list(")", Self::variable)?;
        }
        function.bounds = self.bounds()?;
        if self.eat(";") {
            return Ok(None);
        }
        self.expect("{")?;
        function.body = self.scope()?;
        Ok(Some(function))
    }

    fn bounds(&mut self) -> Result<Bounds, Fault> {
        let mut bounds = Bounds::default();
        while let Some(directive) = self.peek().strip_prefix('.') {
            self.at += 1;
            match directive {
                "maxntid" => bounds.max_block = Some(self.sides()?),
                "reqntid" => bounds.block = Some(self.sides()?),
                "reqnctapercluster" => bounds.cluster = Some(self.sides()?),
                "minnctapersm" => bounds.min_blocks = Some(self.count()?),
                "maxnreg" | "maxclusterrank" => drop(self.count()?),
                "noreturn" | "explicitcluster" => {}
                "pragma" => self.skip_past(";")?,
                _ => {
                    self.at -= 1;
                    return self.unexpected("a known directive");
                }
            }
        }
        Ok(bounds)
    }

    fn sides(&mut self) -> Result<[u32; 3], Fault> {
        let mut sides = [self.count()?, 1, 1];
        for side in &mut sides[1..] {
            if self.eat(",") {
                *side = self.count()?;
            }
        }
        Ok(sides)
    }

    fn scope(&mut self) -> Result<Vec<Statement<'a>>, Fault> {
        let mut body = Vec::new();
        while !self.eat("}") {
            match self.peek() {
                ";" => self.at += 1,
                ".loc" => self.location()?,
                ".pragma" => self.skip_past(";")?,
                "{" => {
                    self.at += 1;
                    body.push(Statement::Scope(self.nested(Self::scope)?));
                }
                word if word.starts_with(".reg") => body.extend(self.registers()?),
                word if word.starts_with('.') => body.push(Statement::Variable(self.variable()?)),
                _ => body.push(self.label_or_instruction()?),
            }
        }
        Ok(body)
    }

    fn registers(&mut self) -> Result<Vec<Statement<'a>>, Fault> {
        self.eat(".reg");
        let kind =
            self.take("a scalar type", |text| Type::named(text.trim_start_matches(".reg").strip_prefix('.')?))?;
        self.list(";", |parser| {
            let name = parser.name()?;
            let count = parser.eat("<").then(|| parser.count()).transpose()?;
            if count.is_some() {
                parser.expect(">")?;
            }
            Ok(Statement::Registers { name, count, kind })
        })
    }

    fn label_or_instruction(&mut self) -> Result<Statement<'a>, Fault> {
        let (line, origin) = (self.line(), self.origin);
        let guard = self.eat("@").then(|| self.operand()).transpose()?;
        let word = self.name()?;
        Ok(if guard.is_some() || !self.eat(":") {
            Statement::Instruction(Instruction {
                line,
                origin,
                guard,
                opcode: word,
                operands: self.list(";", Self::operand)?,
            })
        } else if self.eat(".callprototype") || self.eat(".calltargets") {
            self.skip_past(";")?;
            Statement::Targets(word, Vec::new())
        } else if self.eat(".branchtargets") {
            Statement::Targets(word, self.list(";", Self::name)?)
        } else {
            Statement::Label(word)
        })
    }

    fn operand(&mut self) -> Result<Operand<'a>, Fault> {
        let first = self.peek();
        if first == "-" || first.starts_with(|c: char| c.is_ascii_digit()) {
            return match self.number()? {
                Operand::Bits(mask) if self.eat("(") => {
                    let address = self.nested(Self::operand)?;
                    self.expect(")").map(|()| Operand::Masked(mask, Box::new(address)))
                }
                number => Ok(number),
            };
        }
        self.at += usize::from(matches!(first, "{" | "(" | "[" | "!"));
        match first {
            "{" => return self.list("}", Self::operand).map(Operand::List),
            "(" => return self.list(")", Self::operand).map(Operand::List),
            "[" => return self.list("]", Self::operand).map(Operand::Memory),
            "!" => return self.name().map(Operand::Not),
            _ => {}
        }
        let name = self.name()?;
        if self.eat("|") {
            return Ok(Operand::List(vec![Operand::Name(name, 0), Operand::Name(self.name()?, 0)]));
        }
        if name == "generic" && self.eat("(") {
            let name = self.name()?;
            self.expect(")")?;
            return Ok(Operand::Generic(name, self.offset()?));
        }
        Ok(Operand::Name(name, self.offset()?))
    }

    fn offset(&mut self) -> Result<i64, Fault> {
        let mut offset = 0i64;
        while self.eat("+") || self.peek() == "-" {
            let Operand::Bits(term) = self.number()? else { return self.unexpected("an integer offset") };
            offset = offset.wrapping_add(term as i64);
        }
        Ok(offset)
    }

    fn number(&mut self) -> Result<Operand<'a>, Fault> {
        let negative = self.eat("-");
        let real = |value: f64| Operand::Real(if negative { -value } else { value });
        self.take("a number", |text| match text.split_at_checked(2) {
            Some(("0f" | "0F", digits)) => {
                Some(Operand::Bits(u64::from_str_radix(digits, 16).ok()? ^ u64::from(negative) << 31))
            }
            Some(("0d" | "0D", digits)) => Some(real(f64::from_bits(u64::from_str_radix(digits, 16).ok()?))),
            _ if text.contains(['.', 'e', 'E']) && !text.contains(['x', 'X']) => text.parse().ok().map(real),
            _ => integer(text).map(|value| Operand::Bits(if negative { value.wrapping_neg() } else { value })),
        })
    }
}

fn is_alignment(value: &u64) -> bool {
    value.is_power_of_two() && *value <= 1 << 20
}

fn integer(text: &str) -> Option<u64> {
    let text = text.trim_end_matches('U');
    let (digits, radix) = match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (digits, 16),
        Some(("0b" | "0B", digits)) => (digits, 2),
        _ => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix).ok()
}
