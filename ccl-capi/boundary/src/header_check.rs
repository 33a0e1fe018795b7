//! For the faces' tests: has the C compiler assert that a header agrees with the code.

use ccl::{DataType, Op};
use std::ffi::c_int;
use std::fmt::Display;
use std::io::Write;
use std::process::{Command, Stdio};

/// A header. Its checks panic if they fail.
pub struct Header {
    /// Its file.
    pub path: &'static str,
    /// What its names start with.
    pub prefix: &'static str,
}

impl Header {
    /// Checks that each C expression has its value.
    pub fn assert(&self, equations: impl IntoIterator<Item = (impl Display, impl Display)>) {
        let mut source = format!("#include \"{}\"\n", self.path);
        for (expression, value) in equations {
            source +=
                &format!("_Static_assert({expression} == {value}, \"{expression} is {value} in Rust\");\n");
        }
        let mut compiler = Command::new("cc")
            .args(["-std=c11", "-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        let output = compiler.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// Checks the enumerator of each of `types` against the one code that `decode` turns into it.
    pub fn assert_types(&self, types: &[DataType], decode: impl Fn(c_int) -> Option<DataType>) {
        self.assert(types.iter().map(|&data_type| {
            let family = match data_type.to_string().trim_end_matches(char::is_numeric) {
                "i" => "Int",
                "u" => "Uint",
                "bf" => "Bfloat",
                _ => "Float",
            };
            let detail = data_type.to_string().trim_start_matches(char::is_alphabetic).to_owned();
            (format!("{}{family}{detail}", self.prefix), code_of(data_type, &decode))
        }));
    }

    /// Checks the enumerator of every operation.
    pub fn assert_operations(&self) {
        let decode = crate::arguments::built_in_op;
        self.assert(Op::ALL.iter().map(|&op| (format!("{}{op:?}", self.prefix), code_of(op, decode))));
    }
}

/// The one code that `decode` turns into `value`.
fn code_of<T: PartialEq>(value: T, decode: impl Fn(i32) -> Option<T>) -> i32 {
    let codes: Vec<_> = (-1..0x2000).filter(|&code| decode(code).as_ref() == Some(&value)).collect();
    assert_eq!(codes.len(), 1, "{codes:?}");
    codes[0]
}
