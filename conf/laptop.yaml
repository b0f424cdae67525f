# A first look at a table: one small teacher, a small student, and no work files left behind.
keep_work: false
forest: {trees: 24, depth: 7}
teacher: {members: 1}
student: {trees: 150, undistilled: false}
