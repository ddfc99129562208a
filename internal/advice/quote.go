package advice

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"
)

// Quote returns name as one word of a POSIX shell, for a command that a message
// suggests. A name that needs no quotes gets none.
func Quote(name string) string {
	if word, err := syntax.Quote(name, syntax.LangPOSIX); err == nil {
		return word
	}
	// Not every shell has a literal for control characters, but each has printf.
	var format strings.Builder
	for _, c := range []byte(name) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' {
			format.WriteByte(c)
		} else {
			fmt.Fprintf(&format, `\%03o`, c)
		}
	}
	return `"$(printf '` + format.String() + `')"`
}

// Printable returns text with Go's escapes in place of all that a terminal would
// obey and not show, such as the escape codes that an interface's name may hold.
func Printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if r == utf8.RuneError || !strconv.IsPrint(r) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		out.WriteString(char)
		text = text[size:]
	}
	return out.String()
}
