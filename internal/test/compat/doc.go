// Package compat tests that peers built from the first release work with today's.
package compat
