#!/bin/sh
# Runs `taskyard`, on the data folder of the service that the command is about.
case "${1:-}" in
  keys) export TASKYARD_DATA=/data/own/scoper ;;
  audit | backup | doctor | restore) export TASKYARD_DATA=/data/own/auditor ;;
esac
exec taskyard "$@"
