// Vmtest boots the driver matrix under QEMU and prints one line for each run.
// "make test-vm" builds and starts it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/test/vm"
	"github.com/xdpfab/xdpfab/internal/test/vm/debian"
)

var (
	cache   = flag.String("cache", ".cache/vm", "`directory` for kernels, QEMU and logs")
	guest   = flag.String("guest", filepath.Join(filepath.Dir(os.Args[0]), "vmguest"), "static build of internal/test/vm/guest")
	tests   = flag.String("run", ".", "run only the guest's tests that match this `regexp`")
	skip    = flag.String("skip", "", "leave out those that match this `regexp`")
	other   = flag.String("exec", "", "run this static test `binary` on the guest's kernel, in place of the NIC tests")
	list    = flag.Bool("list", false, "list the runs and exit")
	verbose = flag.Bool("v", false, "show the guests' output")
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: vmtest [flags] [run, or part of one, such as 6.1/igb/copy or zero-copy]...")
		flag.PrintDefaults()
	}
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "vmtest:", err)
		os.Exit(1)
	}
}

func run() error {
	runs, err := vm.Select(flag.Args())
	if err != nil {
		return err
	}
	if *list {
		for _, r := range runs {
			fmt.Println(r)
		}
		return nil
	}
	runner, err := newRunner()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	failed := 0
	for _, r := range runs {
		result, err := runner.Run(ctx, r)
		if err != nil {
			return err
		}
		fmt.Println(result)
		if result.Err != nil {
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d runs failed", failed, len(runs))
	}
	return nil
}

func newRunner() (vm.Runner, error) {
	r := vm.Runner{Guest: *guest, Exec: *other, Tests: *tests, Skip: *skip, Echo: io.Discard}
	if os.Geteuid() != 0 {
		return r, errors.New("taps and namespaces need root: use sudo")
	}
	if _, err := os.Stat(*guest); err != nil {
		return r, fmt.Errorf("%w: \"make test-vm\" builds it", err)
	}
	for name, pattern := range map[string]string{"-run": *tests, "-skip": *skip} {
		if _, err := regexp.Compile(pattern); err != nil || strings.ContainsAny(pattern, " \t\"") {
			return r, fmt.Errorf("%s %q: use a regexp without spaces or quotes", name, pattern)
		}
	}
	if *verbose {
		r.Echo = os.Stderr
	}
	dir, err := filepath.Abs(*cache)
	r.Cache = debian.Cache{Dir: dir, Progress: os.Stderr}
	return r, err
}
