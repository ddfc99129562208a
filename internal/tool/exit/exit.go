// Package exit ties the tool's errors to its exit codes.
package exit

import (
	"context"
	"errors"
	"fmt"
)

// The exit codes, which scripts rely on.
const (
	OK          = 0
	Failure     = 1   // the command could not do its job
	Usage       = 2   // the command line is wrong
	Shortfall   = 3   // it did its job, and the news is bad: no fast path, or loss
	Interrupted = 130 // a signal ended it before it had a result
	ClosedPipe  = 141 // the reader of its output left; a shell shows SIGPIPE the same way
)

type coded struct {
	error
	code int
}

func (e coded) Unwrap() error { return e.error }

// Usagef is fmt.Errorf for a mistake in the command line.
func Usagef(format string, args ...any) error { return coded{fmt.Errorf(format, args...), Usage} }

// Shortfallf is fmt.Errorf for bad news from a command that worked.
func Shortfallf(format string, args ...any) error {
	return coded{fmt.Errorf(format, args...), Shortfall}
}

// Interruptedf is fmt.Errorf for what a signal has left undone.
func Interruptedf(format string, args ...any) error {
	return coded{fmt.Errorf(format, args...), Interrupted}
}

// ErrClosedPipe ends a command, without a word, whose output nobody reads any more.
var ErrClosedPipe error = coded{errors.New("the output was closed"), ClosedPipe}

// Code returns the exit code for err.
func Code(err error) int {
	var c coded
	switch {
	case err == nil:
		return OK
	case errors.As(err, &c):
		return c.code
	case errors.Is(err, context.Canceled):
		return Interrupted
	}
	return Failure
}
