//! Macros with which a face defines its result codes and its runs of similar functions.

/// Defines `Status`, a face's result codes with their descriptions, and `guard`, which gives one. There must be
/// a `Success`, and the face must implement `From<Cause>`.
#[macro_export]
macro_rules! statuses {
    ($($name:ident = $code:literal: $text:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub enum Status {
            $($name = $code,)*
        }

        impl Status {
            /// Every result, with its description.
            pub const ALL: &[(Self, &std::ffi::CStr)] = &[$((Self::$name, $text),)*];

            pub fn describe(code: std::ffi::c_int) -> *const std::ffi::c_char {
                let known = Self::ALL.iter().find(|&&(status, _)| status as std::ffi::c_int == code);
                known.map_or(c"unknown result code", |&(_, text)| text).as_ptr()
            }
        }

        /// Runs the body of the C function named `function`, and gives its result code.
        #[inline(always)]
        pub fn guard(function: &str, body: impl FnOnce() -> $crate::Result) -> Status {
            $crate::guard(function, body).map_or_else(Status::from, |()| Status::Success)
        }
    };
}

/// Defines C functions that take the named arguments, then a communicator and a stream. Each passes a
/// [`Request`](crate::Request) and the stream to the `submit` that is in scope, and returns its `Status`.
#[macro_export]
macro_rules! calls {
    ($($collective:ident: $function:ident($($argument:ident),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function(
            $($argument: $crate::calls!(@type $argument),)*
            comm: $crate::Handle,
            stream: *mut std::ffi::c_void,
        ) -> Status {
            let request = &mut $crate::Request::new(stringify!($function), ccl::Collective::$collective, comm);
            $($crate::calls!(@set request.$argument = $argument);)*
            // SAFETY: The headers bind the caller to the same terms.
            unsafe { submit(request, stream) }
        }
    )*};
    (@type send) => { *const std::ffi::c_void };
    (@type recv) => { *mut std::ffi::c_void };
    (@type send_and_recv) => { *mut std::ffi::c_void };
    (@type count) => { usize };
    (@type send_counts) => { *const usize };
    (@type recv_counts) => { *const usize };
    (@type $datatype_op_or_root:ident) => { std::ffi::c_int };
    (@set $request:ident.send_and_recv = $value:ident) => { ($request.send, $request.recv) = ($value, $value) };
    (@set $request:ident.$field:ident = $value:ident) => { $request.$field = $value.into() };
}

/// Defines C functions that exist so that programs link, and always fail. `Status` and `guard` must be in scope.
#[macro_export]
macro_rules! not_implemented {
    ($($function:ident($($type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function($(_: $type),*) -> Status {
            guard(stringify!($function), || Err($crate::Failure::not_implemented("this function")))
        }
    )*};
}
