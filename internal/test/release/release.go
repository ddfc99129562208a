// Package release builds programs from earlier commits of this repository, for
// tests that run them against today's code.
//
// Tests have no network, so a release's dependencies must be in the module cache
// already. `make test` sees to that.
package release

import (
	"archive/zip"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// First is the commit of the first release. The Makefile reads it from here.
const First = "1da946512f55524d800b0f63b6536cdc6b397eee"

// Tree is the directory of the root module, at some commit.
type Tree string

// Current returns the working tree that the test runs in.
func Current(t testing.TB) Tree {
	t.Helper()
	goMod := run(t, ".", "run the test inside the repository", "go", "env", "GOMOD")
	return Tree(filepath.Dir(strings.TrimSpace(string(goMod))))
}

// Checkout unpacks a commit into a directory that lasts as long as the test.
func Checkout(t testing.TB, commit string) Tree {
	t.Helper()
	archive := run(t, string(Current(t)), "this test needs commit "+commit+": use a full git clone, or run `git fetch --unshallow`",
		"git", "archive", "--format=zip", commit)
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	nettest.Check(t, err)
	dir := t.TempDir()
	nettest.Check(t, os.CopyFS(dir, files))
	return Tree(dir)
}

// Tool builds the tree's xdpfab command, and returns the program's path.
func (tree Tree) Tool(t testing.TB) string {
	t.Helper()
	return tree.build(t, "./cmd/xdpfab")
}

// Program builds one file of package main against the tree's public packages, and
// returns the program's path. The file need not be in the tree.
func (tree Tree) Program(t testing.TB, file string) string {
	t.Helper()
	file, err := filepath.Abs(file)
	nettest.Check(t, err)
	return tree.build(t, file)
}

func (tree Tree) build(t testing.TB, target string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	run(t, string(tree), "if a module is missing, run `make old-release` first", "go", "build", "-buildvcs=false", "-o", program, target)
	return program
}

// run returns a command's output, or fails the test with the remedy.
func run(t testing.TB, dir, remedy, name string, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOPROXY=off", "GOWORK=off")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, &stderr, remedy)
	}
	return out
}
