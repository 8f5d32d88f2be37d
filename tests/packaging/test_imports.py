from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle_even_for_types():
    graph = grimp.build_graph("gatekeeper", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100
