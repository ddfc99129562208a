// Package debian unpacks Debian's kernels and QEMU into a cache. It installs
// nothing, and keeps an apt state of its own.
package debian

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Cache is a directory of unpacked packages. Removing it picks up new versions.
type Cache struct {
	Dir      string    // absolute
	Progress io.Writer // gets a line before each download
}

// fill returns the named entry. A missing one is built aside and then renamed,
// so that an interrupted run leaves no half entry.
func (c Cache) fill(ctx context.Context, name, suite string, build func(a apt, dir string) error) (string, error) {
	entry := filepath.Join(c.Dir, name)
	if _, err := os.Stat(entry); err == nil {
		return entry, nil
	}
	_, _ = fmt.Fprintf(c.Progress, "fetching %s into %s\n", name, c.Dir)
	if err := os.MkdirAll(c.Dir, 0o755); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(c.Dir, "partial-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(work) }()

	a, built := apt{work}, filepath.Join(work, "entry")
	if err := a.update(ctx, suite); err != nil {
		return "", err
	}
	if err := build(a, built); err != nil {
		return "", err
	}
	return entry, os.Rename(built, entry)
}

// apt is a throwaway apt state that knows one suite and has nothing installed.
type apt struct{ dir string }

func (a apt) update(ctx context.Context, suite string) error {
	uri, err := mirror(ctx)
	if err != nil {
		return err
	}
	source := fmt.Sprintf("deb [arch=amd64 target=Packages signed-by=%s] %s %s main\n", keyring, uri, suite)
	err = errors.Join(
		os.MkdirAll(filepath.Join(a.dir, "lists/partial"), 0o755),
		os.MkdirAll(filepath.Join(a.dir, "archives/partial"), 0o755),
		os.Mkdir(filepath.Join(a.dir, "none"), 0o755),
		os.WriteFile(filepath.Join(a.dir, "status"), nil, 0o644),
		os.WriteFile(filepath.Join(a.dir, "sources.list"), []byte(source), 0o644),
		os.WriteFile(filepath.Join(a.dir, "apt.conf"), fmt.Appendf(nil, aptConf, a.dir), 0o644))
	if err != nil {
		return err
	}
	_, err = a.run(ctx, "apt-get", "update", "--error-on=any")
	return err
}

const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

// aptConf is read after the machine's own configuration, so that proxies apply
// and hooks do not.
const aptConf = `
Dir::State "%[1]s";
Dir::State::status "%[1]s/status";
Dir::Cache "%[1]s";
Dir::Etc::SourceList "%[1]s/sources.list";
Dir::Etc::SourceParts "%[1]s/none";
Dir::Etc::Preferences "%[1]s/none/preferences";
Dir::Etc::PreferencesParts "%[1]s/none";
APT::Default-Release "";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
`

func (a apt) run(ctx context.Context, tool string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, tool, append([]string{"-c", filepath.Join(a.dir, "apt.conf")}, args...)...)
	cmd.Dir = filepath.Join(a.dir, "archives") // where "apt-get download" writes
	return output(cmd)
}

// unpack extracts every package that was downloaded.
func (a apt) unpack(ctx context.Context, dir string) error {
	debs, err := filepath.Glob(filepath.Join(a.dir, "archives", "*.deb"))
	if err != nil {
		return err
	}
	for _, deb := range debs {
		if _, err := output(exec.CommandContext(ctx, "dpkg-deb", "--extract", deb, dir)); err != nil {
			return err
		}
	}
	return nil
}

// mirror returns the Debian archive that this machine's apt uses.
func mirror(ctx context.Context) (string, error) {
	out, err := output(exec.CommandContext(ctx, "apt-get", "indextargets", "--no-release-info",
		"--format", "$(RELEASE) $(REPO_URI)", "Identifier: Packages", "Component: main"))
	if err != nil {
		return "", err
	}
	return pickMirror(string(out))
}

// pickMirror goes by the suite's name, which needs no earlier "apt-get update".
func pickMirror(targets string) (string, error) {
	for line := range strings.Lines(targets) {
		suite, uri, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch suite {
		case "bookworm", "trixie", "forky", "sid", "oldstable", "stable", "testing", "unstable":
			if strings.HasSuffix(strings.TrimSuffix(uri, "/"), "debian") {
				return uri, nil
			}
		}
	}
	return "", errors.New("apt's sources name no Debian archive: run this on Debian 12 or later")
}

func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}
