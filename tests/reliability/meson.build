# These are the quick forms. docs/architecture.md has the arguments of the long ones.
programs = {}
foreach name : ['soak', 'starve', 'writer']
  programs += {name: executable(name, name + '.cc', dependencies: parton, override_options: unoptimized)}
endforeach
executable('exporter', 'exporter.cc', dependencies: parton, export_dynamic: true, override_options: unoptimized)
test('soak', programs['soak'], args: '40000', suite: 'reliability', timeout: 300)
test('starve', programs['starve'], args: '41', suite: 'reliability', timeout: 300)
test('writing', python, args: files('test_writing.py'), env: script_env, suite: 'reliability', timeout: 300)
