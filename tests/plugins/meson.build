test_plugins = []
foreach name : ['several', 'sloppy']
  test_plugins += shared_module(name, name + '.cc', name_prefix: '', dependencies: parton)
endforeach
foreach fault : ['name_taken', 'no_entry', 'other_version', 'throwing']
  test_plugins += shared_module(fault, 'faulty.cc', cpp_args: '-DFAULT_' + fault, name_prefix: '', dependencies: parton)
endforeach
alias_target('test_plugins', test_plugins)
