test_plugins = []
foreach name : ['several', 'sloppy', 'storing']
  test_plugins += shared_module(name, name + '.cc', name_prefix: '', include_directories: mock_folder, dependencies: parton)
endforeach
foreach fault : ['name_taken', 'no_entry', 'other_version', 'throwing']
  test_plugins += shared_module(fault, 'faulty.cc', cpp_args: '-DFAULT_' + fault, name_prefix: '', dependencies: parton)
endforeach
# The first asks for functions that Parton lacks. The second would load, and misread its containers.
foreach name, flag : {'old_strings': '-D_GLIBCXX_USE_CXX11_ABI=0', 'debug_containers': '-D_GLIBCXX_DEBUG'}
  test_plugins += shared_module(name, 'faulty.cc', cpp_args: ['-DFAULT_abi', flag], name_prefix: '', dependencies: parton)
endforeach
alias_target('test_plugins', test_plugins)
