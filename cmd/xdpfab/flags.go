package main

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// choice is a flag that takes one of a few values, by their names in any letter case.
type choice[T fmt.Stringer] struct {
	value   *T
	options []T
}

func choiceFlag[T fmt.Stringer](cmd *cobra.Command, value *T, name, usage string, options ...T) {
	cmd.Flags().Var(choice[T]{value, options}, name, usage)
	names := cobra.FixedCompletions(strings.Split(list(options), ","), cobra.ShellCompDirectiveNoFileComp)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, names))
}

func (c choice[T]) String() string { return (*c.value).String() }
func (c choice[T]) Type() string   { return strings.ReplaceAll(list(c.options), ",", "|") }

func (c choice[T]) Set(name string) error {
	for _, option := range c.options {
		if strings.EqualFold(option.String(), name) {
			*c.value = option
			return nil
		}
	}
	return fmt.Errorf("use one of %s", c.Type())
}

// duration is a flag that takes what parseDuration does.
type duration time.Duration

// durationFlag adds a flag whose default is *value. shorthand may be empty.
func durationFlag(cmd *cobra.Command, value *time.Duration, name, shorthand, usage string) {
	cmd.Flags().VarP((*duration)(value), name, shorthand, usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions))
}

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return "0" // which the help takes for no default
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	value, err := parseDuration(text)
	*d = duration(value)
	return err
}

var bareNumber = regexp.MustCompile(`^[-+]?[0-9.]+$`)

// parseDuration reads Go's durations in any letter case, and a bare number as seconds.
func parseDuration(text string) (time.Duration, error) {
	if bareNumber.MatchString(text) {
		text += "s"
	}
	value, err := time.ParseDuration(strings.ToLower(text))
	if err != nil {
		return 0, errors.New("use seconds, or a number with a unit: 2, 0.5, 150ms, 1m")
	}
	return value, nil
}

// explainNumber replaces strconv's words about a flag's value.
func explainNumber(_ *cobra.Command, err error) error {
	invalid, isValue := errors.AsType[*pflag.InvalidValueError](err)
	_, isNumber := errors.AsType[*strconv.NumError](err)
	if !isValue || !isNumber {
		return err
	}
	flag := invalid.GetFlag()
	remedy := fmt.Sprintf("use a whole number, as in --%s 8", flag.Name)
	switch kind := flag.Value.Type(); {
	case kind == "bool":
		remedy = fmt.Sprintf("give --%s without a value", flag.Name)
	case kind == "uint16":
		remedy = fmt.Sprintf("use a whole number up to 65535, as in --%s %s", flag.Name, flag.DefValue)
	case errors.Is(err, strconv.ErrRange):
		remedy = fmt.Sprintf("use a number with fewer digits, as in --%s 8", flag.Name)
	}
	return fmt.Errorf("--%s is %q: %s", flag.Name, invalid.GetValue(), remedy)
}

// oneArg accepts a single argument, which what describes.
func oneArg(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes one argument, %s", cmd.Name(), what)
		}
		return nil
	}
}

func interfaceNames(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	interfaces, _ := net.Interfaces() // a shell has no use for the error
	var names []cobra.Completion
	for _, i := range interfaces {
		names = append(names, i.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
