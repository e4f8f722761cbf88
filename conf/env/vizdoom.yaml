name: vizdoom
id: basic
