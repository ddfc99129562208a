// Package advice makes errors that name a cause and a remedy, and in which
// errors.Is still finds the errno.
package advice

import (
	"errors"
	"fmt"
)

type advised struct {
	text   string
	causes []error
}

func (a *advised) Error() string   { return a.text }
func (a *advised) Unwrap() []error { return a.causes }

// Add returns cause with the text after its own, as in "broken pipe: CloseWrite
// has ended sending".
func Add(cause error, text string) error { return New(fmt.Sprintf("%v: %s", cause, text), cause) }

// New returns an error that reads as text alone, and wraps causes.
func New(text string, causes ...error) error { return &advised{text, causes} }

// Has reports whether err carries a remedy already.
func Has(err error) bool {
	_, ok := errors.AsType[*advised](err)
	return ok
}
