use proc_macro::TokenStream;

/// The C library of the code that expands this.
#[proc_macro]
pub fn libc_of_the_macro(_: TokenStream) -> TokenStream {
    let name = if cfg!(target_env = "gnu") {
        "\"gnu\""
    } else {
        "\"other\""
    };
    name.parse().unwrap()
}
