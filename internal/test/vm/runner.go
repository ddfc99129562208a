package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/xdpfab/xdpfab/internal/test/vm/debian"
)

const maxBoots = 3

// Runner boots runs, one at a time.
type Runner struct {
	Cache debian.Cache
	Guest string    // the static build of ./guest
	Exec  string    // if set, a static test binary to run in place of the guest's own tests
	Tests string    // as go test's -run
	Skip  string    // as go test's -skip
	Echo  io.Writer // gets each transcript as it grows
}

// Result is the outcome of a run.
type Result struct {
	Name string // such as "6.12 virtio-net copy"
	Log  string // the file with the transcript
	Err  error
}

// String returns the run's one line.
func (r Result) String() string {
	if r.Err != nil {
		return fmt.Sprintf("FAIL %s: %v (see %s)", r.Name, r.Err, r.Log)
	}
	return "PASS " + r.Name
}

type machine struct {
	qemu   debian.QEMU
	kernel debian.Kernel
}

var series = regexp.MustCompile(`^\d+\.\d+`)

// Run fetches what the run needs and boots it. An error means that it could not
// be tried.
func (r Runner) Run(ctx context.Context, run Run) (Result, error) {
	var m machine
	var err error
	if m.qemu, err = r.Cache.QEMU(ctx); err != nil {
		return Result{}, err
	}
	if m.kernel, err = r.Cache.Kernel(ctx, run.kernel.suite, modules); err != nil {
		return Result{}, err
	}
	subject := run.nic.name + " " + string(run.mode)
	if r.Exec != "" {
		subject = filepath.Base(r.Exec)
	}
	result := Result{
		Name: series.FindString(m.kernel.Release) + " " + subject,
		Log:  filepath.Join(r.Cache.Dir, strings.ReplaceAll(run.String(), "/", "_")+".log"),
	}
	log, err := os.Create(result.Log)
	if err != nil {
		return Result{}, err
	}
	result.Err = untilInit(func() error { return r.boot(ctx, run, m, io.MultiWriter(log, r.Echo)) })
	return result, errors.Join(log.Close(), ctx.Err())
}

// untilInit repeats a boot that never reached init, and no other.
func untilInit(boot func() error) error {
	err := errNoInit
	for i := 0; i < maxBoots && errors.Is(err, errNoInit); i++ {
		err = boot()
	}
	return err
}
