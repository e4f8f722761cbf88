# The deliberate breaks of what a release's manual showed. Each entry has:
#
#   step:  its upgrade step, word for word as in CHANGELOG.md. It must name all that the entry lists.
#   names: the lines with which test_released_programs.py reports the names that are gone or changed.
#   edits: old text, and the new text that the step has users write. The frozen programs are run with these edits.
[]
