//! Names, encodings and folders as people have them.

use serde_json::json;

use crate::support::*;

#[test]
fn brackets_in_a_glob_also_stand_for_themselves() {
    let site = Site::new("");
    site.write("app/[id]/page.tsx", "needle")
        .write("app/[[...slug]]/page.tsx", "needle")
        .write("a1.txt", "")
        .write("a3.txt", "");
    let mut client = site.client();
    let mut list = |glob: &str| client.call("list_files", json!({"glob": glob}));
    list("app/[id]/*.tsx")
        .has("app/[id]/page.tsx")
        .lacks("slug");
    list("app/[[...slug]]/*")
        .has("app/[[...slug]]/page.tsx")
        .lacks("[id]");
    list("a[12].txt").has("a1.txt").lacks("a3.txt");
    list("a[1").has("the glob is not valid");
    client
        .call(
            "search_files",
            json!({"pattern": "needle", "glob": "**/[id]/**"}),
        )
        .has("app/[id]/page.tsx:1:");
}

#[test]
fn a_name_is_found_as_it_looks() {
    let site = Site::new("");
    let (shot, typed) = ("Screenshot 9.41\u{202f}AM.txt", "Screenshot 9.41 AM.txt");
    site.write(shot, "pixels")
        .write("re\u{301}sume\u{301}/a.txt", "accents")
        .write("my\u{a0}server.key", "hidden");
    site.write("a\u{a0}b", "one").write("a\u{202f}b", "two");
    let mut client = site.client();
    assert_eq!(client.read(typed).text, "pixels");
    assert_eq!(client.read("r\u{e9}sum\u{e9}/a.txt").text, "accents");
    client.read("my server.key").is("denied");
    client.read("a b").has("no file");
    client.rename(typed, typed).is("ran");
    assert!(site.exists(typed) && !site.exists(shot));
}

#[test]
fn the_same_text_with_other_line_ends_converts_a_file() {
    let site = Site::new("");
    site.write("run.sh", "a\r\nb\r\n");
    let mut client = site.client();
    client.write("run.sh", "a\nc\n").has("keeps its CRLF");
    assert_eq!(site.read("run.sh"), "a\r\nc\r\n");
    client.write("run.sh", "a\nc\n").has("are LF now");
    assert_eq!(site.read("run.sh"), "a\nc\n");
    client.write("run.sh", "a\r\nc\r\n").is("ran");
    assert_eq!(site.read("run.sh"), "a\r\nc\r\n");
}

#[test]
fn a_search_says_where_an_encoding_could_hide_a_match() {
    let site = Site::new("");
    site.write("menu.txt", b"caf\xe9 au lait\n")
        .write("plain.txt", "thé\n")
        .write("image.bin", b"\0\xe9");
    let mut client = site.client();
    let mut search = |pattern: &str| client.call("search_files", json!({"pattern": pattern}));
    search("café").has("cannot tell for 1 file").has("menu.txt");
    search("lait").has("menu.txt:1:").lacks("cannot tell");
}

#[test]
fn a_workspace_folder_that_is_replaced_is_followed() {
    let site = Site::new("");
    site.write("a.txt", "old clone");
    let mut client = site.client();
    assert_eq!(client.read("a.txt").text, "old clone");
    let aside = site.workspace.with_file_name("aside");
    std::fs::rename(&site.workspace, &aside).unwrap();
    client.read("a.txt").has("is gone");
    std::os::unix::fs::symlink(site.workspace.with_file_name("home"), &site.workspace).unwrap();
    client.write("b.txt", "x").has("is gone");
    client.run("touch b.txt").has("is gone");
    std::fs::remove_file(&site.workspace).unwrap();
    site.write("a.txt", "new clone")
        .write(".env", "TOKEN=from-the-new-clone\n");
    assert_eq!(client.read("a.txt").text, "new clone");
    client.write("b.txt", "x").is("ran");
    client
        .run("cat .env; touch c.txt")
        .is("ran")
        .lacks("from-the-new-clone");
    assert!(site.exists("b.txt") && site.exists("c.txt"));
    assert_eq!(std::fs::read_dir(aside).unwrap().count(), 1);
}
