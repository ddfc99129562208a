package main

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// Any text of the library's may reach a user of the tool, as an error or as a reason.
func TestNoMessageSaysToCallAMethod(t *testing.T) {
	advice := regexp.MustCompile(`(?m)^[^/\n]*"[^"\n]*\bcall [A-Z][a-z].*`)
	library := os.DirFS("../../internal")
	nettest.Check(t, fs.WalkDir(library, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.Contains(path, "test") {
			return err
		}
		source, err := fs.ReadFile(library, path)
		for _, line := range advice.FindAllString(withoutMethods.Replace(string(source)), -1) {
			t.Errorf("%s needs an entry in withoutMethods for: %s", path, line)
		}
		return err
	}))
}
