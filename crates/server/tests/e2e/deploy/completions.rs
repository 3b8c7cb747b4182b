use crate::support::{BINARY, run};

/// What bash offers for the last of `words`, from the function that the script registers.
async fn offered(words: &[&str]) -> Vec<String> {
    let script = r#"
        source <("$0" completions bash)
        [[ $(complete -p tidegate) =~ -F\ ([^ ]+) ]]
        COMP_WORDS=(tidegate "$@") COMP_CWORD=$#
        "${BASH_REMATCH[1]}" tidegate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    let output = run("bash", &[&["-c", script, BINARY], words].concat()).await;
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    String::from_utf8(output.stdout).unwrap().split_whitespace().map(str::to_owned).collect()
}

#[tokio::test]
async fn bash_completes_commands_options_and_values() {
    assert_eq!(offered(&["ser"]).await, ["serve"]);
    assert_eq!(offered(&["serve", "--up"]).await, ["--upstream"]);
    assert_eq!(offered(&["counters", "unb"]).await, ["unblock"]);
    assert_eq!(offered(&["completions", "z"]).await, ["zsh"]);
}

#[tokio::test]
async fn other_shells_get_a_script_and_an_unknown_one_is_wrong_usage() {
    for shell in ["elvish", "fish", "powershell", "zsh"] {
        let output = run(BINARY, &["completions", shell]).await;
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stdout).contains("upstream"),
            "{shell}"
        );
    }
    let output = run(BINARY, &["completions", "csh"]).await;
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
}
