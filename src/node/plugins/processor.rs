//! A payload processor in a shared library.

use std::ffi::{c_int, c_void};

use super::library::{Bytes, Library};
use crate::processors::{MAX_BYTES, Processor};

type Transform = unsafe extern "C" fn(*mut c_void, Bytes, *mut Output) -> c_int;

/// `parkes_output`, followed by what C does not see.
#[repr(C)]
struct Output {
    extend: unsafe extern "C" fn(*mut Output, usize) -> *mut u8,
    bytes: Vec<u8>,
}

unsafe extern "C" fn extend(output: *mut Output, size: usize) -> *mut u8 {
    // SAFETY: the plug-in hands back the pointer that it was given for this call.
    let bytes = unsafe { &mut (*output).bytes };
    let start = bytes.len();
    if size > MAX_BYTES - start {
        return std::ptr::null_mut();
    }
    bytes.resize(start + size, 0);
    bytes[start..].as_mut_ptr()
}

pub struct LoadedProcessor {
    library: Library,
    encode: Transform,
    decode: Transform,
}

impl LoadedProcessor {
    pub fn new(library: Library) -> Result<Self, String> {
        // SAFETY: `Transform` is their type in the header.
        let (encode, decode) = unsafe { (library.function("parkes_encode")?, library.function("parkes_decode")?) };
        Ok(Self { library, encode, decode })
    }

    fn transform(&self, transform: Transform, input: &[u8]) -> Result<Vec<u8>, String> {
        let mut output = Output { extend, bytes: Vec::new() };
        // SAFETY: both pointers are valid for the call, and the ABI forbids keeping them.
        let result = self.library.call(|state| unsafe { transform(state, Bytes::of(input), &raw mut output) });
        result.map(|()| output.bytes).map_err(|status| format!("the plug-in returned {status}"))
    }
}

impl Processor for LoadedProcessor {
    fn encode(&self, plain: &[u8]) -> Result<Vec<u8>, String> {
        self.transform(self.encode, plain)
    }

    fn decode(&self, stored: &[u8]) -> Result<Vec<u8>, String> {
        self.transform(self.decode, stored)
    }
}
