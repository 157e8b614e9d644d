/// glibc puts rustls's two record buffers just far enough apart that AMD processors copy between them at a tenth of
/// their speed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    unstale::commands::main()
}
