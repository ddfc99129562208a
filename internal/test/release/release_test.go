package release

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// Endpoint.Control is younger than the first release.
func TestProgramIsBuiltAgainstItsTree(t *testing.T) {
	file := filepath.Join(t.TempDir(), "main.go")
	nettest.Check(t, os.WriteFile(file, []byte(`package main
import "github.com/xdpfab/xdpfab/dgram"
func main() { _, ok := any(&dgram.Endpoint{}).(interface{ Control(func(uintptr)) error }); print(ok) }`), 0o600))
	for tree, want := range map[Tree]string{Checkout(t, First): "false", Current(t): "true"} {
		if got, err := exec.Command(tree.Program(t, file)).CombinedOutput(); string(got) != want {
			t.Errorf("%s: the program printed %q, %v; want %q", tree, got, err, want)
		}
	}
}

// fatalRecorder sends the text of Fatalf in place of failing the test.
type fatalRecorder struct {
	testing.TB
	text chan string
}

func (r fatalRecorder) Fatalf(format string, args ...any) {
	r.text <- fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestMissingCommitFailsWithTheRemedy(t *testing.T) {
	r := fatalRecorder{t, make(chan string, 1)}
	go func() {
		defer close(r.text)
		Checkout(r, strings.Repeat("1", 40))
	}()
	if text := <-r.text; !strings.Contains(text, "git fetch --unshallow") {
		t.Errorf("the failure reads %q", text)
	}
}
