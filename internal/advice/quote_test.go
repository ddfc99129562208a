package advice_test

import (
	"os/exec"
	"testing"

	"github.com/xdpfab/xdpfab/internal/advice"
)

func TestAShellReadsAQuotedNameBack(t *testing.T) {
	for _, name := range []string{
		"eth0", "", "x;y", "a b", "it's", `"`, "$HOME", "`echo`", "*", "~", "#", `a\b`, "é", "a|b&c>d", "'$(echo)'",
		"\x1b[31m1", "-\x1b';%s\\", "\xff\xfe", "a\nb",
	} {
		word := advice.Quote(name)
		out, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '<%s>' "+word).Output()
		if err != nil || string(out) != "<"+name+">" {
			t.Errorf("sh reads %s as %q (%v), want %q", word, out, err, name)
		}
		if advice.Printable(word) != word {
			t.Errorf("%q is not printable", word)
		}
	}
}

func TestPlainNamesGetNoQuotes(t *testing.T) {
	for _, name := range []string{"eth0", "enp3s0f1.100", "br-lan_2", "/sys/fs/bpf/x", "2001:db8::1"} {
		if word := advice.Quote(name); word != name {
			t.Errorf("%s became %s", name, word)
		}
	}
}

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		`é "x;y" \`: `é "x;y" \`, "\x1b[2J": `\x1b[2J`, "a\tb\n": `a\tb\n`, "\x9b": `\x9b`, "\u202e": `\u202e`,
	} {
		if got := advice.Printable(text); got != want {
			t.Errorf("%q became %s, want %s", text, got, want)
		}
	}
}
