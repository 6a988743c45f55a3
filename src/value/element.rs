use std::fmt;

/// The kinds of element. Conversion never crosses from one to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
    String,
}

macro_rules! elements {
    ($($variant:ident: $name:literal, $class:ident, $bits:literal, $engine:literal, $onnx:literal;)+) => {
        /// A tensor's element type.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Element {
            $($variant),+
        }

        impl Element {
            pub const ALL: &[Element] = &[$(Self::$variant),+];

            /// The name in numpy or `ml_dtypes`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }

            pub fn class(self) -> Class {
                match self { $(Self::$variant => Class::$class),+ }
            }

            /// The stored width; 0 for strings.
            pub fn bits(self) -> usize {
                match self { $(Self::$variant => $bits),+ }
            }

            pub(crate) fn engine_code(self) -> i32 {
                match self { $(Self::$variant => $engine),+ }
            }

            pub(crate) fn from_engine_code(code: i32) -> Option<Self> {
                match code { $($engine => Some(Self::$variant),)+ _ => None }
            }

            pub fn from_onnx_code(code: i32) -> Option<Self> {
                match code { $($onnx => Some(Self::$variant),)+ _ => None }
            }

            /// The number in a model file, which differs from the engine's for the newest types.
            pub fn onnx_code(self) -> i32 {
                match self { $(Self::$variant => $onnx),+ }
            }
        }
    };
}

elements! {
    Float32: "float32", Float, 32, 1, 1;
    Uint8: "uint8", Unsigned, 8, 2, 2;
    Int8: "int8", Signed, 8, 3, 3;
    Uint16: "uint16", Unsigned, 16, 4, 4;
    Int16: "int16", Signed, 16, 5, 5;
    Int32: "int32", Signed, 32, 6, 6;
    Int64: "int64", Signed, 64, 7, 7;
    String: "string", String, 0, 8, 8;
    Bool: "bool", Bool, 8, 9, 9;
    Float16: "float16", Float, 16, 10, 10;
    Float64: "float64", Float, 64, 11, 11;
    Uint32: "uint32", Unsigned, 32, 12, 12;
    Uint64: "uint64", Unsigned, 64, 13, 13;
    Complex64: "complex64", Complex, 64, 14, 14;
    Complex128: "complex128", Complex, 128, 15, 15;
    Bfloat16: "bfloat16", Float, 16, 16, 16;
    Float8E4m3fn: "float8_e4m3fn", Float, 8, 17, 17;
    Float8E4m3fnuz: "float8_e4m3fnuz", Float, 8, 18, 18;
    Float8E5m2: "float8_e5m2", Float, 8, 19, 19;
    Float8E5m2fnuz: "float8_e5m2fnuz", Float, 8, 20, 20;
    Uint4: "uint4", Unsigned, 4, 21, 21;
    Int4: "int4", Signed, 4, 22, 22;
    Float4E2m1: "float4_e2m1fn", Float, 4, 23, 23;
    Uint2: "uint2", Unsigned, 2, 24, 25;
    Int2: "int2", Signed, 2, 25, 26;
    Float8E8m0: "float8_e8m0fnu", Float, 8, 26, 24;
}

impl Element {
    /// Whether each element is whole bytes, laid out as in a numpy array.
    #[inline]
    pub fn is_plain(self) -> bool {
        self.bits() >= 8
    }

    /// The bytes that `count` elements take.
    #[inline]
    pub fn byte_len(self, count: usize) -> usize {
        count.saturating_mul(self.bits()).div_ceil(8)
    }

    /// The least and greatest values of an integer type.
    pub fn integer_range(self) -> Option<(i128, i128)> {
        match self.class() {
            Class::Signed => Some((-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1)),
            Class::Unsigned => Some((0, (1 << self.bits()) - 1)),
            _ => None,
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A Rust number that is a tensor element.
///
/// # Safety
/// The type has the size of `ELEMENT`, and every bit pattern is a value.
pub unsafe trait Primitive: Copy {
    const ELEMENT: Element;
}

macro_rules! primitives {
    ($($number:ty: $variant:ident),+) => {$(
        // SAFETY: a built-in number of the element's size.
        unsafe impl Primitive for $number {
            const ELEMENT: Element = Element::$variant;
        }
    )+};
}

primitives!(f32: Float32, f64: Float64, i8: Int8, i16: Int16, i32: Int32, i64: Int64);
primitives!(u8: Uint8, u16: Uint16, u32: Uint32, u64: Uint64);
