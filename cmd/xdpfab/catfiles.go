package main

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/tool/exit"
)

// survivableStdout returns standard output, on which a closed pipe is an error
// and no longer fatal. So the peer is told, and the capture is finished.
func survivableStdout() io.WriteCloser {
	signal.Ignore(syscall.SIGPIPE)
	return pipeOutput{os.Stdout}
}

type pipeOutput struct{ io.WriteCloser }

func (o pipeOutput) Write(p []byte) (int, error) {
	n, err := o.WriteCloser.Write(p)
	if errors.Is(err, syscall.EPIPE) {
		err = exit.ErrClosedPipe
	}
	return n, err
}

// captureFile keeps its old contents until there is a capture to replace them,
// so that a mistyped address costs nothing.
type captureFile struct {
	*os.File
	stale bool
}

func openCapture(name string) (*captureFile, error) {
	// For writing alone, opening a FIFO would wait for its reader, deaf to Ctrl-C.
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &captureFile{file, info.Mode().IsRegular()}, nil
}

func (f *captureFile) Write(p []byte) (int, error) {
	if f.stale {
		if err := f.Truncate(0); err != nil {
			return 0, err
		}
		f.stale = false
	}
	return f.File.Write(p)
}
