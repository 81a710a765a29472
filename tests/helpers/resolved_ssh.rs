//! Stands in for `ssh -G -F FILE` under Wine, which has no OpenSSH. FILE holds what the real one printed.

fn main() -> std::io::Result<()> {
    let file = std::env::args()
        .skip_while(|word| word != "-F")
        .nth(1)
        .unwrap_or_default();
    std::fs::read_to_string(file).map(|settings| print!("{}", settings.replace('\n', "\r\n")))
}
